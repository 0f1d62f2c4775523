//! A report's two pictures, as SVG.

use lf_overlay::{Error, Result};
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::commands::report::format::{DepthPoint, Report, printable};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = std::result::Result<(), DrawingAreaErrorKind<std::io::Error>>;

const FONT: &str = "sans-serif";
const PATCHED: RGBColor = RGBColor(0x1f, 0x6f, 0xb5);
const STOCK: RGBColor = RGBColor(0x80, 0x80, 0x80);
const BUDGET: RGBColor = RGBColor(0xc0, 0x39, 0x2b);

fn picture(report: &Report, title: &str, size: (u32, u32), draw: impl FnOnce(&Area<'_>) -> Drawn) -> Result<String> {
    let mut svg = String::new();
    let subtitle =
        printable(&format!("{}; {}; {}, series {}", report.model.name, report.hardware, report.base, report.series));
    let drawn = {
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        area.fill(&WHITE)
            .and_then(|()| draw(&area.margin(10, 0, 0, 0).titled(title, (FONT, 22))?.titled(&subtitle, (FONT, 15))?))
            .and_then(|()| area.present())
    };
    drawn.map(|()| svg).map_err(|error| Error::failed(format!("cannot draw a plot: {error}")))
}

pub fn speed_against_kld(report: &Report) -> Result<String> {
    let points: Vec<_> = (report.rows())
        .filter_map(|row| {
            Some((row, row.alone.kld? / row.alone.kld_floor.filter(|floor| *floor > 0.0)?, row.alone.ratio()?))
        })
        .collect();
    let mut budgets: Vec<_> =
        points.iter().filter_map(|(row, ..)| row.kld_budget).filter(|budget| *budget > 0.0).collect();
    budgets.sort_by(f64::total_cmp);
    budgets.dedup();
    let right = 1.25 * points.iter().map(|(_, kld, _)| kld).chain(&budgets).fold(1.3, |most, kld| kld.max(most));
    // The legend takes the top third.
    let top = points.iter().map(|(_, _, ratio)| 1.5 * ratio.speedup_ci[1].min(2.0 * ratio.speedup)).fold(2.0, f64::max);
    picture(report, "Speed against KLD, each patch alone", (900, 560), |area| {
        let mut chart = ChartBuilder::on(area)
            .margin(16)
            .x_label_area_size(48)
            .y_label_area_size(60)
            .build_cartesian_2d(-0.03..right, 0.0..top)?;
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(0)
            .label_style((FONT, 16))
            .x_desc("mean KLD, as a multiple of what a harmless change of rounding gives (the floor)")
            .y_desc("speed-up, with its 95% interval")
            .draw()?;
        chart.draw_series([PathElement::new([(-0.03, 1.0), (right, 1.0)], STOCK.stroke_width(2))])?;
        for budget in &budgets {
            let label = format!("budget: {budget} times the floor");
            let style = (FONT, 15).into_font().color(&BUDGET);
            chart.draw_series([PathElement::new([(*budget, 0.0), (*budget, top)], BUDGET.stroke_width(2))])?;
            chart.draw_series([EmptyElement::at((*budget, 0.0)) + Text::new(label, (-175, -20), style)])?;
        }
        for (index, (row, kld, ratio)) in points.iter().enumerate() {
            let (color, [low, high]) = (Palette99::pick(3 * index).mix(1.0), ratio.speedup_ci);
            let bar =
                ErrorBar::new_vertical(*kld, low, ratio.speedup, high.min(top), color.filled().stroke_width(2), 10);
            let label = printable(&format!("{} {}, against {}", row.id, row.name, row.reference()));
            chart.draw_series([bar])?.label(label).legend(move |at| Circle::new(at, 5, color.filled()));
            chart.draw_series([
                EmptyElement::at((*kld, ratio.speedup)) + Text::new(row.id.clone(), (9, -6), (FONT, 15))
            ])?;
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperLeft)
            .label_font((FONT, 16))
            .background_style(WHITE)
            .border_style(STOCK)
            .draw()
    })
}

pub fn speed_against_depth(report: &Report) -> Result<String> {
    let works: Vec<&[DepthPoint]> = report.depths.chunk_by(|a, b| a.work == b.work).collect();
    let title =
        if works.is_empty() { "Speed against depth: not measured; add --patch depths" } else { "Speed against depth" };
    picture(report, title, (1100, 420), |area| {
        for (panel, points) in area.split_evenly((1, works.len().max(1))).iter().zip(&works) {
            let deepest = points.iter().map(|point| point.depth).max().unwrap_or(0).max(1) as f64;
            // The legend takes the top quarter.
            let top = 1.35 * points.iter().flat_map(|point| point.tokens_per_second).fold(1.0, f64::max);
            let mut builder = ChartBuilder::on(panel);
            builder.caption(&points[0].work, (FONT, 18)).margin(16).x_label_area_size(48).y_label_area_size(64);
            let mut chart = builder.build_cartesian_2d(0.0..deepest, 0.0..top)?;
            let mut mesh = chart.configure_mesh();
            mesh.max_light_lines(0)
                .x_labels(5)
                .label_style((FONT, 15))
                .y_label_formatter(&|speed| format!("{speed:.0}"));
            mesh.x_label_formatter(&|depth| format!("{depth:.0}"))
                .x_desc("tokens in the cache")
                .y_desc("tokens per second")
                .draw()?;
            let stock = points[0].reference().split(" (").next().unwrap_or_default();
            for (side, name, color) in [(1, "defaults", PATCHED), (0, stock, STOCK)] {
                let line = LineSeries::new(
                    points.iter().map(|point| (point.depth as f64, point.tokens_per_second[side])),
                    color.filled().stroke_width(2),
                );
                chart.draw_series(line.point_size(3))?.label(name).legend(move |at| Circle::new(at, 5, color.filled()));
            }
            chart
                .configure_series_labels()
                .position(SeriesLabelPosition::UpperRight)
                .label_font((FONT, 15))
                .background_style(WHITE)
                .border_style(STOCK)
                .draw()?;
        }
        Ok(())
    })
}

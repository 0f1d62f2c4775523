//! `doctor`.

use std::path::Path;

use ggml_lf::REGISTRY;
use lf_overlay::build::Backend;
use lf_overlay::hardware::{self, Hardware};
use lf_overlay::process::{CARGO, CC, CCACHE, CMAKE, CXX, GIT, NINJA, PIP, Tool};
use lf_overlay::{Error, Result, node, toolkits};

use super::print_table;
use crate::app::App;

pub fn run(app: &App) -> Result<()> {
    let mut rows = Vec::new();
    let mut missing = Vec::new();
    let mut report = |what: &str, needed: bool, found: Result<String>| {
        let (status, detail) = match found {
            Ok(detail) => ("found", detail),
            Err(error) => (if needed { "MISSING" } else { "optional" }, error.next_step.unwrap_or(error.cause)),
        };
        missing.extend((status == "MISSING").then(|| what.to_owned()));
        rows.push([what.to_owned(), status.to_owned(), detail]);
    };
    let shown = |path: std::path::PathBuf| path.display().to_string();
    let tool = |tool: Tool| tool.find().map(shown);
    let package = crate::app::own_package()?;
    let must_build = package.is_none();
    if let Some(package) = package {
        let server = package.tool("server").ok_or(Error::failed("unpack the whole package again"));
        report("the package's server", true, server.map(shown));
    }
    for needed in [CMAKE, NINJA, CC, CXX, CARGO] {
        report(needed.what, must_build, tool(needed));
    }
    report(PIP.what, must_build && !app.home.join("bases").exists(), tool(PIP));
    report(
        CCACHE.what,
        false,
        tool(CCACHE).map_err(|error| {
            error.then(format!("{}, and a second build shares the first one's objects", CCACHE.install))
        }),
    );
    report(GIT.what, false, tool(GIT));
    report("Node", false, node::find(&app.home).map(shown));
    if cfg!(unix) {
        let openssl = Some(Path::new("/usr/include/openssl/ssl.h")).filter(|header| header.exists());
        let missing = Error::failed("apt install libssl-dev, for HTTPS in the server");
        report("OpenSSL", false, openssl.map(|header| shown(header.into())).ok_or(missing));
    }

    let sets: Vec<_> = ["avx2", "avxvnni", "avx512", "amx", "neon", "i8mm"]
        .into_iter()
        .filter(|set| (REGISTRY.cpu_has)(set))
        .collect();
    let kernels = (!sets.is_empty()).then(|| format!("{} on {}", sets.join(", "), Hardware::detect()));
    report("CPU kernels", false, kernels.ok_or(Error::failed("none for this CPU, so its kernels stay stock")));

    let gpus = hardware::visible_gpus();
    let names: Vec<_> = gpus.iter().map(ToString::to_string).collect();
    report(
        "GPU",
        false,
        (!gpus.is_empty()).then(|| names.join(", ")).ok_or(Error::failed("none is visible, so the backend is cpu")),
    );
    let working = lf_switches::Gpu::working(gpus);
    for backend in [Backend::Hip, Backend::Cuda] {
        let own: Vec<_> = working.iter().filter(|gpu| hardware::backend_of(gpu) == backend).collect();
        let compiler = backend.compiler().expect("a GPU backend has a compiler");
        report(compiler.what, must_build && !own.is_empty(), tool(compiler));
        let (name, library) = toolkits::blas_library(backend);
        report(name, must_build && !own.is_empty(), library.map(shown));
        for gpu in own.iter().filter(|_| backend == Backend::Hip) {
            report(&format!("hipBLASLt kernels for {gpu}"), false, toolkits::hipblaslt_kernels(gpu).map(shown));
        }
    }
    report("home", false, Ok(shown(app.home.clone())));
    print_table(["what", "status", "where, or what to do"], rows);
    app.settings(&[])?;
    if missing.is_empty() {
        Ok(())
    } else {
        Err(Error::failed(format!("missing: {}", missing.join(", "))).then("install what the table names"))
    }
}

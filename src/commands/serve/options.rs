//! The options that `serve` adds to the user's.

use ggml_lf::REGISTRY;
use lf_bench::tune::Choice;
use lf_launch::cache;
use lf_launch::server_args::{ServerArgs, variable_of};
use lf_models::gguf::Header;
use lf_overlay::build::{Backend, Build};
use lf_overlay::manifest::ServerOptions;
use lf_overlay::series::Series;
use lf_overlay::{cores, hardware};
use lf_switches::{Device, Machine, Settings};

/// The patch without which a quantized cache aborts some models.
const GRAPH_ROOM: &str = "0017";

/// Options that are of use only together.
struct Wanted {
    /// Ends the line that reports them, as in "for 0002".
    cause: String,
    options: Vec<(String, String)>,
    /// Why they would not help, where that is known already.
    obstacle: Option<String>,
    /// Those of them that are of use even without the others.
    fallback: Vec<(String, String)>,
}

impl Wanted {
    fn one(cause: &str, option: &str, value: impl ToString) -> Self {
        let options = vec![(option.to_owned(), value.to_string())];
        Self { cause: cause.to_owned(), options, obstacle: None, fallback: Vec::new() }
    }
}

pub struct Launch<'a> {
    pub series: &'a Series,
    pub build: &'a Build,
    pub settings: &'a Settings,
    pub tuned: &'a Choice,
    /// `None` for a router, and for a model that the server downloads.
    pub model: Option<&'a Header>,
}

impl Launch<'_> {
    /// Adds what the user has left open and the model can take, and says what. Returns variables for the server.
    pub fn add_options(&self, args: &mut ServerArgs) -> Vec<(&'static str, String)> {
        let mut wanted = vec![Wanted::one("to stay on loopback", "--host", "127.0.0.1")];
        wanted.extend(self.for_this_machine(args));
        wanted.extend(self.for_the_patches(args));
        let (mut with_all, mut variables) = (args.clone(), Vec::new());
        for wanted in wanted {
            for (option, value) in self.add(wanted, &mut with_all) {
                // A router's arguments would override its presets, and its variables yield to them.
                match variable_of(&option).filter(|_| self.model.is_none()) {
                    Some(name) => variables.push((name, value)),
                    None => args.0.extend([option.into(), value.into()]),
                }
            }
        }
        variables
    }

    /// Says what becomes of the options that the user has left open, and returns those that it adds.
    fn add(&self, wanted: Wanted, args: &mut ServerArgs) -> Vec<(String, String)> {
        let Wanted { cause, options, obstacle, fallback } = wanted;
        let outcome = obstacle.map_or_else(|| args.add_together(&options, self.model), Err);
        let fall_back = |_| self.model.and_then(|model| args.add_together(&fallback, Some(model)).ok());
        let added = outcome.clone().map_or_else(fall_back, Some).unwrap_or_default();
        let left_out: Vec<_> = options.into_iter().filter(|(option, _)| args.value(option).is_none()).collect();
        let shown = |options: &[(String, String)]| -> String {
            options.iter().map(|(option, value)| format!(" {option} {value}")).collect()
        };
        if !added.is_empty() {
            eprintln!("added{}, {cause}", shown(&added));
        }
        if let (Err(why), false) = (outcome, left_out.is_empty()) {
            eprintln!("left out{}, {cause}: {why}", shown(&left_out));
        }
        added
    }

    /// Earlier ones win.
    fn for_this_machine(&self, given: &ServerArgs) -> Vec<Wanted> {
        let (tuned, usable) = (self.tuned, cores::usable());
        // Without -tb, the server would use a tuned -t for prefill too.
        let batch_threads = tuned.batch_threads.or(tuned.threads.map(|_| usable)).filter(|_| !given.has_any(&["-t"]));
        let as_tuned = [("-t", tuned.threads), ("-tb", batch_threads), ("-ub", tuned.ubatch)];
        let mut wanted: Vec<_> =
            as_tuned.into_iter().filter_map(|(option, value)| Some(Wanted::one("as tuned", option, value?))).collect();
        if usable < cores::physical() && !given.has_any(&["-C", "-Cr"]) {
            wanted.push(Wanted::one("for the cores that this process may use", "-t", usable));
        }
        wanted
    }

    fn for_the_patches(&self, given: &ServerArgs) -> Vec<Wanted> {
        let backend = self.build.record.backend;
        let uses_gpu = backend != Backend::Cpu && !given.keep_off_the_gpu();
        let mut gpus = if uses_gpu { hardware::visible_gpus() } else { Vec::new() };
        gpus.retain(|gpu| hardware::backend_of(gpu) == backend);
        let device = if gpus.is_empty() { Device::Cpu } else { Device::Gpu };
        let machine = Machine { gpus: lf_switches::Gpu::working(gpus), drafts: false };
        let has_graph_room = self.runs(GRAPH_ROOM, &machine, Device::Host);
        let mut wanted = Vec::new();
        for patch in self.series.numbered().iter().filter(|patch| self.runs(patch.id(), &machine, device)) {
            let groups = patch.manifest.server_options.iter().filter(|group| device == Device::Gpu || !group.gpu_only);
            wanted.extend(groups.map(|group| {
                Wanted {
                    cause: format!("for {}", patch.id()),
                    options: group.add.clone(),
                    obstacle: self.model.and_then(|model| obstacle(group, model, device, has_graph_room)),
                    fallback: (group.add.iter())
                        .filter(|(option, _)| device == Device::Cpu && group.cpu_needs.contains(option))
                        .cloned()
                        .collect(),
                }
            }));
        }
        wanted
    }

    fn runs(&self, id: &str, machine: &Machine, device: Device) -> bool {
        let has_kernel =
            || ggml_lf::STATES.iter().any(|state| state.patch.id == id && state.has_cpu_kernel(self.settings));
        self.build.record.patches.iter().any(|built| built == id)
            && REGISTRY.patch(id).is_some_and(|patch| patch.place(self.settings, machine).on.contains(&device))
            && (device != Device::Cpu || has_kernel())
    }
}

fn obstacle(group: &ServerOptions, model: &Header, device: Device, has_graph_room: bool) -> Option<String> {
    let (sizes, taken) = (model.head_sizes(), &group.gpu_head_sizes);
    // The sizes come as K and V, for the full layers and then for those with a window.
    let is_taken = |pair: &[u32]| pair.first() == pair.last() && taken.contains(&pair[0]);
    if device == Device::Gpu && !taken.is_empty() && !sizes.chunks(2).any(is_taken) {
        return Some(format!("on a GPU it takes heads of {taken:?}, and this model has {sizes:?}"));
    }
    let sets_cache = group.add.iter().any(|(option, _)| option == "-ctk");
    (sets_cache && !has_graph_room && cache::may_outgrow_the_graph(model))
        .then(|| format!("this model may abort with that cache while {GRAPH_ROOM} is off"))
}

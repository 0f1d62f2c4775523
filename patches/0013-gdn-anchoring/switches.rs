use lf_switches::{Decision, Device, Kind, Machine, Place, Settings, Switch};

pub const DEVICES: &[Device] = &[Device::Gpu, Device::Host];
pub static SWITCHES: &[&Switch] = &[&ANCHOR, &GDN_NT];

pub static ANCHOR: Switch = Switch::main(
    "LLAMA_RS_ANCHOR",
    Kind::Flag,
    "1",
    "keep two recurrent states per slot and replay accepted tokens, in place of a state per draft token",
);
pub static GDN_NT: Switch = Switch::main(
    "GGML_CUDA_GDN_NT",
    Kind::Flag,
    "1",
    "the GPU's DeltaNet kernel reads and writes its state with non-temporal hints",
);

pub fn rule(settings: &Settings, machine: &Machine, place: Place<'_>) -> Decision {
    settings.require_tuned_device(if matches!(place, Place::Host) { &ANCHOR } else { &GDN_NT }, place)?;
    machine.require_drafts()
}

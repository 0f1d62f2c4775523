//! `run` and `worker`: any of the base's programs, built on demand.

use std::ffi::OsString;
use std::net::Ipv4Addr;

use lf_overlay::build::Tools;
use lf_overlay::{Error, Result};

use crate::app::App;
use crate::cli::{BuildArgs, WorkerArgs};
use crate::os;

pub fn run(app: &App, build: &BuildArgs, tool: &str, args: &[OsString]) -> Result<()> {
    app.settings(&[])?;
    let build = app.build_tools(&app.options_to_run(build)?, &Tools::named(&[tool]))?;
    build.note_use();
    let program = build.tool(tool).ok_or_else(|| Error::failed(format!("the build made no program for {tool}")))?;
    os::replace_process(build.command(&program).args(args))
}

pub fn worker(app: &App, args: WorkerArgs) -> Result<()> {
    let (host, port) = (args.host, args.port);
    let who = match host {
        _ if host.is_loopback() => "every user of this machine".to_owned(),
        Ipv4Addr::UNSPECIFIED => format!("whoever can reach port {port} of this machine"),
        _ => format!("whoever can reach {host}:{port}"),
    };
    eprintln!("warning: the RPC protocol has no authentication and no encryption, so {who} can control this worker");
    let address = ["--host", &host.to_string(), "--port", &port.to_string()].map(OsString::from);
    run(app, &args.build, "rpc-server", &[&address[..], &args.server_args].concat())
}

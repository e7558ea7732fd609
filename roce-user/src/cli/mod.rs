//! The command line. Each command parses, calls and prints.

mod apply;
mod arguments;
mod attach;
mod bundle;
mod check;
mod common;
mod confirm;
mod demo;
mod exec;
mod flows;
mod help;
mod manual;
mod nic;
mod past;
mod probe;
mod probe_self;
mod qps;
mod read;
#[doc(hidden)]
pub mod reference;
mod render;
mod revert_timer;
mod run;
mod sampling;
mod saving;
mod slurm_hook;
mod snapshot;
mod status;
mod steer;
mod times;
mod top;
mod tos;
mod watch;
mod why;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use common::{Common, Out};
pub use help::command;
use log::LevelFilter;

use crate::output::is_closed_pipe;
use crate::output::stderr::{self, Stderr};

const EXAMPLES: &str = "Examples:
  sudo rocemark check                    is this node fit for a job?
  sudo rocemark attach                   load, and record each queue pair's class
  sudo rocemark attach --mode fill       give the policy's to those with none
  sudo rocemark qps --qp-counters auto   which queue pair is marked CE?
  sudo rocemark why                      what slows the job, and where?
  sudo rocemark run -i ens1f0            what crosses this interface?
  rocemark read mirror.pcap              which queue pair, and why?

Hardware RoCE bypasses XDP and tc. --rdma sets its class, and `nic`, `qps`,
mirrors and captures see it.";

/// Mark and count RoCEv2 and TCP flows, and find out which one is being slowed
#[derive(Parser)]
#[command(name = "rocemark", version, after_long_help = EXAMPLES, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    Why(Box<why::Why>),
    Demo(demo::Demo),
    Run(Box<run::Run>),
    Read(read::Read),
    Attach(attach::Attach),
    Detach(attach::Detach),
    Status(status::Status),
    Flows(flows::Flows),
    Top(top::Top),
    Nic(nic::Nic),
    Qps(qps::Qps),
    Check(check::Check),
    Probe(probe::Probe),
    Steer(steer::Steer),
    Apply(apply::Apply),
    Render(render::Render),
    Exec(exec::Exec),
    Snapshot(snapshot::TakeSnapshot),
    Bundle(bundle::Bundle),
    Tos(tos::ExplainTos),
    Completions(manual::Completions),
    #[command(hide = true)]
    Manual(manual::Manual),
    #[command(hide = true)]
    SlurmHook(slurm_hook::SlurmHook),
}

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    let Cli { command, mut common } = help::parse();
    start_logging(common.verbose);
    common.is_about_settings = matches!(command, Command::Check(_) | Command::Apply(_));
    let outcome = match command {
        Command::Why(command) => command.run(&common),
        Command::Bundle(command) => command.run(&common),
        Command::Demo(command) => command.run(&common),
        Command::Run(command) => command.run(&common),
        Command::Read(command) => command.run(&common),
        Command::Attach(command) => command.run(&common),
        Command::Detach(command) => command.run(),
        Command::Status(command) => command.run(&common),
        Command::Flows(command) => command.run(&common),
        Command::Top(command) => command.run(&common),
        Command::Nic(command) => command.run(&common),
        Command::Qps(command) => command.run(&common),
        Command::Check(command) => command.run(&common),
        Command::Probe(command) => command.run(&common),
        Command::Steer(command) => command.run(&common),
        Command::Apply(command) => command.run(&common),
        Command::Render(command) => command.run(&common),
        Command::Exec(command) => command.run(&common),
        Command::Snapshot(command) => command.run(&common),
        Command::Tos(command) => command.run(&common),
        Command::Completions(command) => command.run(),
        Command::Manual(command) => command.run(),
        Command::SlurmHook(command) => command.run(&common),
    };
    let status = outcome.unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        log::error!("{error:#}");
        ExitCode::from(2)
    });
    stderr::drain();
    if status == ExitCode::SUCCESS && common.gate.has_failed() { ExitCode::FAILURE } else { status }
}

fn start_logging(verbose: bool) {
    let mut logger = env_logger::Builder::new();
    // A prefix takes in all our crates. The BPF programs log under the name of their object.
    for target in ["roce", "datapath"] {
        logger.filter_module(target, if verbose { LevelFilter::Debug } else { LevelFilter::Info });
    }
    logger.target(env_logger::Target::Pipe(Box::new(Stderr)));
    logger.format(|out, record| {
        let level = ["", "error: ", "warning: ", "", "debug: ", ""][record.level() as usize];
        let lines: Vec<String> = record
            .args()
            .to_string()
            .lines()
            .map(|line| roce_model::text::printable(line).into())
            .collect();
        writeln!(out, "rocemark: {level}{}", lines.join("\n"))
    });
    // It fails only for a caller that has its own logger, and that one will do.
    let _ = logger.try_init();
}

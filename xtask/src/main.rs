//! `cargo xtask`: set-up, tests, benchmarks and packages.

mod arm;
mod bench;
mod cargo;
mod crates;
mod dashboard;
mod ebpf;
mod kernels;
mod kubelet;
mod machine;
mod package;
mod pictures;
mod test;
mod vm;

use std::path::Path;

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build rocemark and run its demo
    Demo {
        /// Passed on to `rocemark demo`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        options: Vec<String>,
    },
    /// Install what the tests need, and run all of them, or the given stages
    Test {
        #[arg(value_enum)]
        stages: Vec<test::Stage>,
    },
    /// Run real RDMA programs over Soft-RoCE, in QEMU
    Vm {
        /// Only the tests whose name holds one of these
        filters: Vec<String>,
        /// Debian's 6.1, 6.12, rt or newest, or a directory with boot/ and lib/modules/
        #[arg(long = "kernel", value_name = "KERNEL", default_values = ["6.1", "6.12"])]
        kernels: Vec<kernels::Choice>,
    },
    /// Run the datapath, the verbs kprobe and `read` on Debian's arm64 kernels in QEMU
    Arm,
    /// Run the chart's pod and NCCL under a real kubelet and containerd, in QEMU
    Kubelet {
        /// Only the tests whose name holds one of these
        filters: Vec<String>,
    },
    /// Run the stress tests at full size
    Stress,
    /// Measure, as ratios within one run
    Bench {
        /// Any of those in docs/internals/performance.md, such as datapath or read
        parts: Vec<String>,
        /// Also measure the datapath's programs of this git revision, such as the last release
        #[arg(long, value_name = "REVISION")]
        against: Option<String>,
    },
    /// Make a .deb, an .rpm and a tarball in target/dist
    Package,
    /// Make the pictures in docs/images again, from the product
    Pictures,
    /// Package every crate in target/package, and see that the packages compile by themselves
    Crates,
    /// Rebuild the BPF objects that are committed under roce-enforce/bpf
    Ebpf {
        /// Change nothing; fail if a rebuild gives other bytes
        #[arg(long)]
        check: bool,
    },
}

/// One that starts in the checkout.
fn shell() -> Result<Shell> {
    let shell = Shell::new()?;
    shell.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize()?);
    Ok(shell)
}

fn main() -> Result<()> {
    let shell = &shell()?;
    match Task::parse() {
        Task::Demo { options } => Ok(machine::as_root(shell, cargo::release_binary(shell)?)?
            .arg("demo")
            .args(options)
            .quiet()
            .run()?),
        Task::Test { stages } => test::run(shell, &stages),
        Task::Vm { filters, kernels } => vm::run(shell, &kernels, &filters),
        Task::Arm => arm::run(shell),
        Task::Kubelet { filters } => kubelet::run(shell, &filters),
        Task::Stress => {
            test::stress(shell, "full")?;
            let _size = shell.push_env("ROCEMARK_STRESS", "full");
            let filters = ["connections_are_marked_through_swaps_and_kills", vm::STRESS];
            vm::run(shell, &kernels::Choice::USUAL, &filters.map(String::from))
        }
        Task::Bench { parts, against } => bench::run(shell, &parts, against.as_deref()),
        Task::Package => package::build(shell).map(drop),
        Task::Pictures => pictures::make(shell),
        Task::Crates => crates::check(shell),
        Task::Ebpf { check } => ebpf::build(shell, check),
    }
}

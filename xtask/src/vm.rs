//! Runs the guest tests in QEMU. It needs neither KVM nor root.
//!
//! The guest sees this machine's files read-only, under an overlay in its own memory.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::kernels::{Choice, Kernel};
use crate::{cargo, machine};

pub const PACKAGES: [&str; 32] = [
    "binutils",
    "busybox-static",
    "cpio",
    "g++",
    "ibverbs-providers",
    "ibverbs-utils",
    "iproute2",
    "kmod",
    "libcurl4",
    "libfabric-bin",
    "libgloo-dev",
    "libhiredis-dev",
    "libibverbs-dev",
    "libnuma1",
    "librdmacm-dev",
    "lldpd",
    "make",
    "munge",
    "nftables",
    "perftest",
    "procps",
    "qemu-system-x86",
    "rdmacm-utils",
    "slurm-client",
    "slurmctld",
    "slurmd",
    "strace",
    "systemd",
    "tcpdump",
    "udev",
    "util-linux",
    "xz-utils",
];
const TIME_LIMIT_SECONDS: &str = "2400";
/// Kernel options that spare the emulator work. Without `norandmaps`, QEMU translates the C library
/// anew for each process, and starting one takes four times as long.
const FASTER: &str = "mitigations=off norandmaps init_on_alloc=0";
/// The guest's part of the benchmark. It runs only if it is asked for by this name.
pub const BENCHMARK: &str = "steering::benchmark";
/// The same for the guest's part of the stress test.
pub const STRESS: &str = "steering::stress";
const SOURCES: &str = "tests/guest/programs";
const C_FLAGS: [&str; 4] = ["-O1", "-Wall", "-Wextra", "-Werror"];
/// The tests reach its transport by a private symbol, so it is pinned.
const NCCL_VERSION: &str = "2.32.7";
const MOONCAKE_VERSION: &str = "0.3.13.post1";
pub const MPI_PACKAGES: [&str; 2] = ["openmpi=5.0", "ucx"];

/// What is emulated, and where its files come from.
pub struct Platform {
    /// Debian's name for it.
    pub architecture: &'static str,
    /// The program and its options.
    pub qemu: &'static str,
    pub console: &'static str,
    /// Options that have apt choose this architecture's packages.
    pub apt: Vec<String>,
    pub root: PathBuf,
}

impl Platform {
    /// With this machine's own files.
    pub fn x86() -> Self {
        Self {
            architecture: "amd64",
            qemu: "qemu-system-x86_64",
            console: "ttyS0",
            apt: Vec::new(),
            root: "/".into(),
        }
    }
}

/// What the guests run.
pub struct Programs {
    binary: PathBuf,
    guest: PathBuf,
    system: PathBuf,
    /// A search path.
    tools: String,
}

/// The release binary comes last, as a whole run may still be building it.
pub fn prepare(shell: &Shell, kernels: &[Choice]) -> Result<Programs> {
    machine::install_packages(shell, &PACKAGES)?;
    let _path = shell.push_env("PATH", with_system_paths(shell)?);
    for choice in kernels {
        Kernel::get(shell, &Platform::x86(), choice)?;
    }
    Ok(Programs {
        tools: build_programs(shell)?,
        guest: cargo::test_program(shell, "guest")?,
        system: cargo::test_program(shell, "system")?,
        binary: cargo::release_binary(shell)?,
    })
}

fn with_system_paths(shell: &Shell) -> Result<String> {
    Ok(shell.var("PATH")? + ":/usr/sbin:/sbin")
}

pub fn run(shell: &Shell, kernels: &[Choice], filters: &[String]) -> Result<()> {
    test(shell, &prepare(shell, kernels)?, kernels, filters)
}

pub fn test(
    shell: &Shell,
    programs: &Programs,
    kernels: &[Choice],
    filters: &[String],
) -> Result<()> {
    let Programs { binary, guest, system, tools } = programs;
    let stress = shell.var("ROCEMARK_STRESS").unwrap_or_default();
    let script = |choice: &Choice, kernel: &Kernel| {
        let mut script = format!(
            "export ROCEMARK_BINARY='{}' ROCEMARK_TOOLS='{tools}' ROCEMARK_STRESS='{stress}' CI=true\n",
            binary.display()
        );
        let mut chosen: String = filters.iter().map(|filter| format!(" '{filter}'")).collect();
        // One verifier is made strict: the one that is nearest to Linux 5.15's.
        if *choice == Choice::LINUX_6_1 {
            let module = build_strict_verifier(shell, kernel)?;
            script += &format!("export ROCEMARK_STRICT_VERIFIER='{}'\n", module.display());
            // It takes two minutes, and has nothing to do with the kernel.
            chosen += " --skip why::steady_marks";
        } else {
            chosen += " --skip strict_verifier";
            // Nor have the libraries' logs and settings, which the other guest tests meanwhile.
            chosen += " --skip logs:: --skip nccl::why_reads --skip nccl::exec_gives";
            chosen += " --skip nccl::check_job_predicts --skip nccl::a_class_that";
        }
        for module in [BENCHMARK, STRESS] {
            if !filters.iter().any(|filter| filter.starts_with(module)) {
                chosen += &format!(" --skip {module}");
            }
        }
        // Before it, Soft-RoCE cannot be moved into a namespace.
        if *choice != Choice::NEWEST {
            chosen += " --skip verbs_in_pods::moved::";
        }
        // The usual two guests share the long tests, so that they end together.
        if kernels == Choice::USUAL && filters.is_empty() {
            chosen += if *choice == Choice::LINUX_6_1 {
                " --skip verbs_in_pods:: --skip slurm:: --skip lockdown_slurm --skip neighbours:: \
                 --skip first_use::a_mode_that --skip settings::the_rendered_unit"
            } else {
                " --skip steering::at_length --skip node::"
            };
        }
        // The kernels that one builds are those on which the release's programs do not load.
        if matches!(choice, Choice::Built(_)) {
            chosen += " --skip upgrade::";
        }
        script += &format!("'{}' --test-threads=1 --nocapture{chosen}", guest.display());
        if filters.is_empty() {
            script += &format!(" && '{}' packets::every_mode_on_every_hook", system.display());
        }
        Ok(script)
    };
    boot(shell, &Platform::x86(), kernels, script)
}

/// Runs a script on each kernel, all at once.
pub fn boot(
    shell: &Shell,
    platform: &Platform,
    kernels: &[Choice],
    script: impl Fn(&Choice, &Kernel) -> Result<String>,
) -> Result<()> {
    let _path = shell.push_env("PATH", with_system_paths(shell)?);
    let mut guests = Vec::new();
    for choice in kernels {
        let kernel = Kernel::get(shell, platform, choice)?;
        let exchange = kernel.home.join("exchange");
        shell.remove_path(&exchange)?;
        shell.write_file(exchange.join("script"), script(choice, &kernel)?)?;
        let modules = kernel.tree.join("lib/modules").canonicalize()?;
        shell.write_file(exchange.join("modules"), modules.display().to_string())?;
        initramfs(shell, platform, &kernel)?;
        println!("xtask: booting Linux {}", kernel.release);
        let mut qemu = qemu(platform, &shell.current_dir(), &kernel);
        guests.push((qemu.current_dir(&exchange).spawn()?, kernel.release, exchange));
    }
    let mut failed = Vec::new();
    for (mut qemu, release, exchange) in guests {
        qemu.wait()?;
        let read = |name: &str| {
            String::from_utf8_lossy(
                &shell.read_binary_file(exchange.join(name)).unwrap_or_default(),
            )
            .into_owned()
        };
        println!("Linux {release}:\n{}{}", read("output"), read("notes"));
        match read("status").trim() {
            "0" => {}
            "" => {
                failed
                    .push(format!("{release} gave no verdict; its console:\n{}", read("console")));
            }
            _ => failed.push(format!("tests failed on {release}")),
        }
    }
    ensure!(failed.is_empty(), failed.join("\n"));
    Ok(())
}

/// The tests' own RDMA programs, as the guest is too slow to compile. Returns a search path.
fn build_programs(shell: &Shell) -> Result<String> {
    let mpi = machine::conda_prefix(shell, "mpi", &MPI_PACKAGES)?;
    let built = shell.create_dir("target/vm/bin")?;
    cmd!(shell, "gcc {C_FLAGS...} -o {built}/requests {SOURCES}/requests.c").run()?;
    // Its `ioctl` must be the one that libibverbs finds.
    cmd!(shell, "gcc {C_FLAGS...} -rdynamic -o {built}/connect {SOURCES}/connect.c").run()?;
    cmd!(shell, "g++ {C_FLAGS...} -o {built}/gloo {SOURCES}/gloo.cc -lgloo -lhiredis").run()?;
    cmd!(shell, "{mpi}/bin/mpicc {C_FLAGS...} -o {built}/mpi {SOURCES}/mpi.c")
        .env("OMPI_CC", "gcc")
        .run()?;
    build_nccl_rank(shell, &built)?;
    wrap_mooncake(shell, &built)?;
    write_preloader(shell, &built, "listen_first", "listen_first", "")?;
    write_preloader(shell, &built, "with_priorities", "priorities", "")?;
    // conda-forge has its own rping and perftest, and Debian's must come first.
    Ok(format!("{}:/usr/bin:{}/bin", built.display(), mpi.display()))
}

pub fn build_nccl_rank(shell: &Shell, built: &Path) -> Result<()> {
    let package = machine::python_package(shell, "nvidia-nccl-cu12", NCCL_VERSION)?;
    let library = package.join("nvidia/nccl/lib/libnccl.so.2");
    let symbols = cmd!(shell, "nm --no-sort --defined-only {library}").read()?;
    let offset = symbols.lines().find_map(|line| line.strip_suffix(" d ncclNetIb"));
    let offset = offset.context("NCCL's library has no symbol ncclNetIb")?;
    let defines =
        [format!("-DLIBRARY=\"{}\"", library.display()), format!("-DTRANSPORT=0x{offset}")];
    Ok(cmd!(shell, "gcc {C_FLAGS...} {defines...} -o {built}/nccl {SOURCES}/nccl.c").run()?)
}

/// Mooncake's own benchmark, with retries that run out on Soft-RoCE.
fn wrap_mooncake(shell: &Shell, built: &Path) -> Result<()> {
    let package =
        machine::python_package(shell, "mooncake-transfer-engine-non-cuda", MOONCAKE_VERSION)?;
    let program = package.join("mooncake/transfer_engine_bench");
    cmd!(shell, "chmod +x {program}").run()?;
    write_preloader(shell, built, "mooncake", "few_retries", &format!("'{}'", program.display()))
}

/// A script that runs `start` and its own arguments, with the library of `source` preloaded.
fn write_preloader(
    shell: &Shell,
    built: &Path,
    name: &str,
    source: &str,
    start: &str,
) -> Result<()> {
    let library = built.join(format!("{source}.so"));
    cmd!(shell, "gcc {C_FLAGS...} -shared -fPIC -o {library} {SOURCES}/{source}.c").run()?;
    let script = format!("#!/bin/sh\nLD_PRELOAD='{}' exec {start} \"$@\"\n", library.display());
    shell.write_file(built.join(name), script)?;
    Ok(cmd!(shell, "chmod +x {built}/{name}").run()?)
}

/// Returns the module's file.
fn build_strict_verifier(shell: &Shell, kernel: &Kernel) -> Result<PathBuf> {
    let headers = format!("linux-headers-{}", kernel.release);
    machine::install_packages(shell, &[&headers])?;
    let directory = shell.create_dir(kernel.home.join("strict_verifier"))?;
    shell.copy_file(format!("{SOURCES}/strict_verifier.c"), &directory)?;
    shell.write_file(
        directory.join("Kbuild"),
        "obj-m := strict_verifier.o\nccflags-y := -Werror\n",
    )?;
    cmd!(shell, "make --silent -C /usr/src/{headers} M={directory} modules").run()?;
    Ok(directory.join("strict_verifier.ko"))
}

/// Busybox, and the modules that it takes to mount this machine's files.
fn initramfs(shell: &Shell, platform: &Platform, kernel: &Kernel) -> Result<()> {
    let Kernel { home, tree: kernel, release } = kernel;
    let tree = home.join("initramfs");
    shell.remove_path(&tree)?;
    shell.copy_file(platform.root.join("bin/busybox"), shell.create_dir(&tree)?)?;
    shell.copy_file("tests/guest/init", &tree)?;
    std::fs::set_permissions(tree.join("init"), std::fs::Permissions::from_mode(0o755))?;
    let plan = cmd!(shell, "modprobe --dirname {kernel} --set-version {release} --all --show-depends virtio_pci 9pnet_virtio 9p overlay").read()?;
    let mut modules: Vec<&str> = Vec::new();
    for module in plan.lines().filter_map(|line| line.strip_prefix("insmod ")).map(str::trim) {
        if !modules.contains(&module) {
            shell.write_file(
                tree.join(format!("{:02}.ko", modules.len())),
                cmd!(shell, "xz -dcf {module}").quiet().output()?.stdout,
            )?;
            modules.push(module);
        }
    }
    let _inside = shell.push_dir(&tree);
    let archive = cmd!(shell, "cpio --create --format=newc --quiet")
        .stdin(cmd!(shell, "ls").read()?)
        .quiet()
        .output()?
        .stdout;
    Ok(shell.write_file(home.join("initramfs.cpio"), archive)?)
}

fn qemu(platform: &Platform, checkout: &Path, kernel: &Kernel) -> Command {
    let mut qemu = Command::new("timeout");
    qemu.args(["--foreground", TIME_LIMIT_SECONDS]).stdin(Stdio::null());
    qemu.args(platform.qemu.split(' '));
    qemu.args("-accel tcg -smp 1 -m 1536 -nodefaults -nic none -display none -no-reboot -serial file:console".split(' '));
    qemu.arg("-kernel").arg(kernel.image()).arg("-initrd").arg(kernel.home.join("initramfs.cpio"));
    // Before Linux 6.2, a return probe may follow only as many calls at once as there can be CPUs.
    // The kernel hands the words that it does not know to init, as variables.
    qemu.arg("-append").arg(format!(
        "console={} loglevel=5 panic=-1 {FASTER} possible_cpus=8 ROOT=\"{}\" CHECKOUT=\"{}\"",
        platform.console,
        platform.root.display(),
        checkout.display()
    ));
    qemu.args([
        "-virtfs",
        "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
    ]);
    qemu.args(["-virtfs", "local,path=.,mount_tag=exchange,security_model=none"]);
    qemu
}

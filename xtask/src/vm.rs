//! Runs the guest tests on Debian's kernels in QEMU. It needs neither KVM nor root.
//!
//! The guest sees this machine's files read-only, under an overlay in its own memory.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{cargo, machine};

const PACKAGES: [&str; 26] = [
    "busybox-static",
    "cpio",
    "g++",
    "ibverbs-providers",
    "ibverbs-utils",
    "iproute2",
    "kmod",
    "libfabric-bin",
    "libgloo-dev",
    "libhiredis-dev",
    "libibverbs-dev",
    "lldpd",
    "munge",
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
const TIME_LIMIT_SECONDS: &str = "1500";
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

pub fn run(shell: &Shell, filter: Option<&str>) -> Result<()> {
    machine::install_packages(shell, &PACKAGES)?;
    let (binary, guest, suite) = (
        cargo::release_binary(shell)?,
        cargo::test_program(shell, "guest")?,
        cargo::test_program(shell, "suite")?,
    );
    let mut script = format!(
        "export ROCEMARK_BINARY='{}' ROCEMARK_TOOLS='{}' ROCEMARK_STRESS='{}' CI=true\n\
         '{}' --test-threads=1 --nocapture '{}'",
        binary.display(),
        build_programs(shell)?,
        shell.var("ROCEMARK_STRESS").unwrap_or_default(),
        guest.display(),
        filter.unwrap_or("")
    );
    if filter.is_none() {
        script += &format!(" && '{}' packets::every_mode_on_every_hook", suite.display());
    }
    let platform = Platform {
        architecture: "amd64",
        qemu: "qemu-system-x86_64",
        console: "ttyS0",
        apt: Vec::new(),
        root: "/".into(),
    };
    boot(shell, &platform, &script)
}

/// Runs `script` on Debian's latest 6.1 and 6.12, both at once.
pub fn boot(shell: &Shell, platform: &Platform, script: &str) -> Result<()> {
    let _path = shell.push_env("PATH", shell.var("PATH")? + ":/usr/sbin:/sbin");
    let mut guests = Vec::new();
    for series in ["", "6.12-"] {
        let meta_package = format!("linux-image-{series}{}", platform.architecture);
        let (kernel, release) = unpack(shell, platform, &meta_package)?;
        let exchange = kernel.join("exchange");
        shell.remove_path(&exchange)?;
        shell.write_file(exchange.join("script"), script)?;
        shell.write_file(
            exchange.join("modules"),
            kernel.join("lib/modules").display().to_string(),
        )?;
        initramfs(shell, platform, &kernel, &release)?;
        println!("xtask: booting Linux {release}");
        let mut qemu = qemu(platform, &shell.current_dir(), &kernel, &release);
        guests.push((qemu.current_dir(&exchange).spawn()?, release, exchange));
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
    const SOURCES: &str = "tests/guest/programs";
    let mpi = machine::conda_prefix(shell, "mpi", &MPI_PACKAGES)?;
    let built = shell.create_dir("target/vm/bin")?;
    let flags = ["-O1", "-Wall", "-Wextra", "-Werror"];
    cmd!(shell, "gcc {flags...} -o {built}/requests {SOURCES}/requests.c").run()?;
    // Its `ioctl` must be the one that libibverbs finds.
    cmd!(shell, "gcc {flags...} -rdynamic -o {built}/connect {SOURCES}/connect.c").run()?;
    cmd!(shell, "g++ {flags...} -o {built}/gloo {SOURCES}/gloo.cc -lgloo -lhiredis").run()?;
    cmd!(shell, "{mpi}/bin/mpicc {flags...} -o {built}/mpi {SOURCES}/mpi.c")
        .env("OMPI_CC", "gcc")
        .run()?;
    // conda-forge has its own rping and perftest, and Debian's must come first.
    Ok(format!("{}:/usr/bin:{}/bin", built.display(), mpi.display()))
}

/// Downloads and unpacks a kernel under target/vm. It is not installed.
fn unpack(shell: &Shell, platform: &Platform, meta_package: &str) -> Result<(PathBuf, String)> {
    let kernel = shell.create_dir(format!("target/vm/{meta_package}"))?;
    let _inside = shell.push_dir(&kernel);
    if let Ok(release) = shell.read_file("release") {
        return Ok((kernel, release));
    }
    let apt = &platform.apt;
    if apt.is_empty() {
        machine::update_package_lists(shell)?;
    }
    let dependencies = cmd!(shell, "apt-cache {apt...} depends {meta_package}").read()?;
    let release =
        dependencies.lines().find_map(|line| line.trim().strip_prefix("Depends: linux-image-"));
    let release = release.with_context(|| {
        format!("apt knows no {meta_package}: these tests need Debian 12's package sources")
    })?;
    eprintln!("xtask: downloading linux-image-{release} to {}", kernel.display());
    cmd!(
        shell,
        "apt-get {apt...} download --quiet -o APT::Sandbox::User=root linux-image-{release}"
    )
    .ignore_stdout()
    .run()?;
    for archive in shell
        .read_dir(".")?
        .iter()
        .filter(|file| file.extension().is_some_and(|extension| extension == "deb"))
    {
        cmd!(shell, "dpkg-deb --extract {archive} .").quiet().run()?;
        shell.remove_path(archive)?;
    }
    cmd!(shell, "depmod --basedir . {release}").quiet().run()?;
    shell.write_file("release", release)?;
    Ok((kernel, release.into()))
}

/// Busybox, and the modules that it takes to mount this machine's files.
fn initramfs(shell: &Shell, platform: &Platform, kernel: &Path, release: &str) -> Result<()> {
    let tree = kernel.join("initramfs");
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
    Ok(shell.write_file(kernel.join("initramfs.cpio"), archive)?)
}

fn qemu(platform: &Platform, checkout: &Path, kernel: &Path, release: &str) -> Command {
    let mut qemu = Command::new("timeout");
    qemu.args(["--foreground", TIME_LIMIT_SECONDS]).stdin(Stdio::null());
    qemu.args(platform.qemu.split(' '));
    qemu.args("-accel tcg -smp 1 -m 1536 -nodefaults -nic none -display none -no-reboot -serial file:console".split(' '));
    qemu.arg("-kernel")
        .arg(kernel.join(format!("boot/vmlinuz-{release}")))
        .arg("-initrd")
        .arg(kernel.join("initramfs.cpio"));
    // The kernel hands the words that it does not know to init, as variables.
    qemu.arg("-append").arg(format!(
        "console={} loglevel=5 panic=-1 mitigations=off ROOT=\"{}\" CHECKOUT=\"{}\"",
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

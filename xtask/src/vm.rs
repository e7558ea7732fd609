//! Runs the guest tests on Debian's kernels in QEMU. It needs neither KVM nor root.
//!
//! The guest sees this machine's files read-only, under an overlay in its own memory.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{cargo, machine};

/// Debian's names for its latest 6.1 and 6.12.
const KERNELS: [&str; 2] = ["linux-image-amd64", "linux-image-6.12-amd64"];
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

pub fn run(shell: &Shell, filter: Option<&str>) -> Result<()> {
    machine::install_packages(shell, &PACKAGES)?;
    let _path = shell.push_env("PATH", shell.var("PATH")? + ":/usr/sbin:/sbin");
    let (binary, guest, suite) = (
        cargo::release_binary(shell)?,
        cargo::test_program(shell, "guest")?,
        cargo::test_program(shell, "suite")?,
    );
    let mut script = format!(
        "export ROCEMARK_BINARY='{}' ROCEMARK_TOOLS='{}' CI=true\n\
         '{}' --test-threads=1 --nocapture '{}'",
        binary.display(),
        build_programs(shell)?,
        guest.display(),
        filter.unwrap_or("")
    );
    if filter.is_none() {
        script += &format!(" && '{}' packets::every_mode_on_every_hook", suite.display());
    }
    let mut guests = Vec::new();
    for name in KERNELS {
        let (kernel, release) = unpack(shell, name)?;
        let exchange = kernel.join("exchange");
        shell.remove_path(&exchange)?;
        shell.write_file(exchange.join("script"), &script)?;
        shell.write_file(
            exchange.join("modules"),
            kernel.join("lib/modules").display().to_string(),
        )?;
        initramfs(shell, &kernel, &release)?;
        println!("xtask: booting Linux {release}");
        guests.push((qemu(&kernel, &release, &exchange).spawn()?, release, exchange));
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
fn unpack(shell: &Shell, meta_package: &str) -> Result<(PathBuf, String)> {
    let kernel = shell.create_dir(format!("target/vm/{meta_package}"))?;
    let _inside = shell.push_dir(&kernel);
    if let Ok(release) = shell.read_file("release") {
        return Ok((kernel, release));
    }
    machine::update_package_lists(shell)?;
    let dependencies = cmd!(shell, "apt-cache depends {meta_package}").read()?;
    let release =
        dependencies.lines().find_map(|line| line.trim().strip_prefix("Depends: linux-image-"));
    let release = release.with_context(|| {
        format!("apt knows no {meta_package}: these tests need Debian 12's package sources")
    })?;
    eprintln!("xtask: downloading linux-image-{release} to {}", kernel.display());
    cmd!(shell, "apt-get download --quiet -o APT::Sandbox::User=root linux-image-{release}")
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
fn initramfs(shell: &Shell, kernel: &Path, release: &str) -> Result<()> {
    let tree = kernel.join("initramfs");
    shell.remove_path(&tree)?;
    shell.copy_file("/bin/busybox", shell.create_dir(&tree)?)?;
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

fn qemu(kernel: &Path, release: &str, exchange: &Path) -> Command {
    let mut qemu = Command::new("timeout");
    qemu.args(["--foreground", TIME_LIMIT_SECONDS, "qemu-system-x86_64"])
        .stdin(Stdio::null())
        .current_dir(exchange);
    qemu.args("-accel tcg -smp 1 -m 1536 -nodefaults -nic none -display none -no-reboot -serial file:console".split(' '));
    qemu.arg("-kernel")
        .arg(kernel.join(format!("boot/vmlinuz-{release}")))
        .arg("-initrd")
        .arg(kernel.join("initramfs.cpio"));
    qemu.args(["-append", "console=ttyS0 loglevel=5 panic=-1 mitigations=off"]);
    qemu.args([
        "-virtfs",
        "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
    ]);
    qemu.args(["-virtfs", "local,path=.,mount_tag=exchange,security_model=none"]);
    qemu
}

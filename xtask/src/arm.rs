//! Builds for 64-bit Arm, and runs the datapath, the verbs kprobe and `read` on Debian's Arm kernels.

use std::path::{Path, PathBuf};
use std::process::Child;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::kernels::Choice;
use crate::vm::{self, Platform};
use crate::{cargo, machine};

const TARGET: &str = "aarch64-unknown-linux-gnu";
const COMPILER: &str = "aarch64-linux-gnu-gcc";
const LINKER_VARIABLE: &str = "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER";
/// With what they depend on, these are the guest's whole system.
const GUEST_PACKAGES: &str = "base-files bash busybox-static coreutils dash findutils grep \
    ibverbs-providers ibverbs-utils iproute2 kmod libgcc-s1 mount perftest procps rdmacm-utils sed \
    tcpdump util-linux";
const GUEST_TESTS: &str = "counting::every_program_loads counting::ce_equals_what_red_marked \
    verbs::observing_changes_nothing verbs::rules_choose verbs::a_late_reader";
const SUITE_TESTS: &str = "captures::files_read_at_once";
const SYSTEM_TESTS: &str = "packets::every_mode packets::the_first_matching_rule \
    packets::a_gso_buffer agreement::the_kernel_and_read_agree_on_a_mirror tunnels::consumed";

fn install_compiler(shell: &Shell) -> Result<()> {
    if std::env::consts::ARCH != "aarch64" {
        machine::install_packages(shell, &["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?;
    }
    machine::rust_target(shell, TARGET)
}

/// With a directory of its own, the check does not hold the lock that other stages need.
const CHECK: [&str; 5] = ["check", "--quiet", "--target", TARGET, "--target-dir=target/arm-check"];

pub fn start_check(shell: &Shell) -> Result<Child> {
    install_compiler(shell)?;
    let _linker = shell.push_env(LINKER_VARIABLE, COMPILER);
    cargo::start_when_idle(shell, &CHECK)
}

pub fn check(shell: &Shell) -> Result<()> {
    install_compiler(shell)?;
    let check = cmd!(shell, "cargo {CHECK...} --locked");
    Ok(check.env(LINKER_VARIABLE, COMPILER).run()?)
}

pub fn run(shell: &Shell) -> Result<()> {
    install_compiler(shell)?;
    machine::install_packages(
        shell,
        &["cpio", "kmod", "libibverbs-dev", "qemu-system-arm", "xz-utils"],
    )?;
    let home = shell.create_dir("target/vm/arm64")?;
    let apt = machine::private_apt(shell, &home, "arm64", &[])?;
    let root = guest_system(shell, &home, &apt)?;

    let _linker = shell.push_env(LINKER_VARIABLE, COMPILER);
    let test_program = |name| {
        cargo::executable(shell, &["test", "--no-run", "--target", TARGET, "--test", name], name)
    };
    let guest = test_program("guest")?;
    let suite = test_program("suite")?;
    let system = test_program("system")?;
    for program in ["connect", "requests"] {
        // The headers of libibverbs are the same for every architecture.
        let flags = ["-O1", "-rdynamic", "-idirafter", "/usr/include"];
        let source = format!("tests/guest/programs/{program}.c");
        cmd!(shell, "{COMPILER} {flags...} -o {root}/usr/bin/{program} {source}").run()?;
    }
    let script = format!(
        "export CI=true\n'{}' --test-threads=1 {GUEST_TESTS} && '{}' {SUITE_TESTS} \
         && '{}' --test-threads=1 {SYSTEM_TESTS}",
        guest.display(),
        suite.display(),
        system.display()
    );
    // Grace has Neoverse V2 cores, and this is the nearest that QEMU 7.2 emulates.
    let qemu = "qemu-system-aarch64 -machine virt -cpu neoverse-n1";
    let platform = Platform { architecture: "arm64", qemu, console: "ttyAMA0", apt, root };
    vm::boot(shell, &platform, &Choice::USUAL, |_, _| Ok(script.clone()))
}

/// The packages are only unpacked, so none of their scripts has to run.
fn guest_system(shell: &Shell, home: &Path, apt: &[String]) -> Result<PathBuf> {
    let root = home.join("root");
    if root.join("etc/passwd").exists() {
        return Ok(root);
    }
    eprintln!("xtask: downloading Debian's arm64 packages to {}", root.display());
    let packages = GUEST_PACKAGES.split_whitespace();
    cmd!(
        shell,
        "apt-get {apt...} install --yes --download-only --no-install-recommends {packages...}"
    )
    .quiet()
    .ignore_stdout()
    .run()?;
    shell.remove_path(&root)?;
    for name in ["bin", "lib", "sbin"] {
        shell.create_dir(root.join("usr").join(name))?;
        std::os::unix::fs::symlink(Path::new("usr").join(name), root.join(name))?;
    }
    for file in shell.read_dir(home.join("cache/archives"))? {
        if file.extension().is_some_and(|extension| extension == "deb") {
            let archive = cmd!(shell, "dpkg-deb --fsys-tarfile {file}").quiet().output()?.stdout;
            cmd!(shell, "tar -x --keep-directory-symlink -C {root}")
                .stdin(archive)
                .quiet()
                .run()?;
        }
    }
    shell.write_file(root.join("etc/hosts"), "127.0.0.1 localhost\n")?;
    shell.write_file(root.join("etc/passwd"), "root:x:0:0::/root:/bin/sh\n")?;
    Ok(root)
}

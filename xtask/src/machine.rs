//! Gets a fresh machine ready, and says what it installs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use xshell::{Cmd, Shell, cmd};

/// Administrators' tools are often missing from a user's `PATH`.
const SYSTEM_PATHS: [&str; 2] = ["/usr/sbin", "/sbin"];

pub fn has_program(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut directories = std::env::split_paths(&path).chain(SYSTEM_PATHS.map(PathBuf::from));
    directories.any(|directory| directory.join(name).is_file())
}

/// Runs `program` with privilege: directly as root, and otherwise through sudo.
pub fn as_root<'a>(shell: &'a Shell, program: impl AsRef<Path>) -> Result<Cmd<'a>> {
    let program = program.as_ref();
    if rustix::process::geteuid().is_root() {
        return Ok(shell.cmd(program));
    }
    if !has_program("sudo") {
        bail!("{} needs root, and there is no sudo: run this task as root", program.display());
    }
    eprintln!("xtask: using sudo for {}", program.display());
    let kept = ["BINARY", "DIST", "EARLIER_DATAPATH", "PUBLIC_DATA", "STRESS", "TOOLS"]
        .map(|name| format!("ROCEMARK_{name}"))
        .join(",");
    Ok(cmd!(shell, "sudo --preserve-env=CI,{kept} {program}"))
}

/// Installs the Debian packages that are missing.
pub fn install_packages(shell: &Shell, packages: &[&str]) -> Result<()> {
    if !has_program("apt-get") {
        eprintln!("xtask: no apt-get here; install the equivalents of: {}", packages.join(" "));
        return Ok(());
    }
    let is_installed = |package: &str| {
        let format = "--showformat=${db:Status-Status}";
        let status = cmd!(shell, "dpkg-query --show {format} {package}");
        status.quiet().ignore_stderr().read().is_ok_and(|status| status == "installed")
    };
    let missing: Vec<&str> = packages.iter().copied().filter(|name| !is_installed(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("xtask: installing Debian packages: {}", missing.join(" "));
    update_package_lists(shell)?;
    // Prometheus and pmacct would start as services; the tests start their own on loopback.
    let no_services = "SYSTEMD_OFFLINE=1 RUNLEVEL=1 DEBIAN_FRONTEND=noninteractive".split(' ');
    let install = "apt-get install --yes --quiet --no-install-recommends".split(' ');
    // CI's machine is thrown away, so dpkg need not wait for its disk after each file.
    let hurry = shell.var("CI").is_ok().then_some("-oDpkg::Options::=--force-unsafe-io");
    let apt = as_root(shell, "env")?.args(no_services).args(install).args(hurry);
    apt.args(missing).ignore_stdout().run()?;
    Ok(())
}

pub fn update_package_lists(shell: &Shell) -> Result<()> {
    Ok(as_root(shell, "apt-get")?.args(["update", "--quiet"]).ignore_stdout().run()?)
}

/// Options for an apt that keeps its state in `home`. Without `more`, it has this machine's sources.
pub fn private_apt(
    shell: &Shell,
    home: &Path,
    architecture: &str,
    more: &[String],
) -> Result<Vec<String>> {
    shell.create_dir(home.join("lists/partial"))?;
    shell.create_dir(home.join("cache/archives/partial"))?;
    shell.write_file(home.join("status"), "")?;
    let home = home.display();
    let options = [
        format!("APT::Architecture={architecture}"),
        format!("APT::Architectures::={architecture}"),
        "APT::Sandbox::User=root".into(),
        "Debug::NoLocking=true".into(),
        format!("Dir::State::Lists={home}/lists"),
        format!("Dir::State::status={home}/status"),
        format!("Dir::Cache={home}/cache"),
    ];
    let options = options.iter().chain(more);
    let apt: Vec<String> = options.flat_map(|option| ["-o".into(), option.clone()]).collect();
    let options = &apt;
    cmd!(shell, "apt-get {options...} update --quiet").quiet().ignore_stdout().run()?;
    Ok(apt)
}

/// Options for an apt that has another suite of this machine's Debian mirror.
pub fn apt_of_suite(
    shell: &Shell,
    home: &Path,
    architecture: &str,
    suite: &str,
) -> Result<Vec<String>> {
    const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
    let format = "--format=$(REPO_URI)";
    let mirrors = cmd!(shell, "apt-get indextargets {format} 'Codename: bookworm'").read()?;
    let mirror = mirrors.lines().next().context("apt has no source of Debian 12")?;
    let list = home.join("sources.list");
    shell.write_file(&list, format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n"))?;
    let sources =
        [format!("Dir::Etc::SourceList={}", list.display()), "Dir::Etc::SourceParts=-".into()];
    private_apt(shell, home, architecture, &sources)
}

/// Downloads Debian packages, and unpacks them in the current directory.
pub fn unpack_packages(shell: &Shell, apt: &[String], packages: &[String]) -> Result<()> {
    cmd!(shell, "apt-get {apt...} download --quiet -o APT::Sandbox::User=root {packages...}")
        .ignore_stdout()
        .run()?;
    for file in shell.read_dir(".")? {
        if file.extension().is_some_and(|extension| extension == "deb") {
            cmd!(shell, "dpkg-deb --extract {file} .").quiet().run()?;
            shell.remove_path(file)?;
        }
    }
    Ok(())
}

/// Unpacks one package from PyPI under `target/tools`, and returns that directory.
pub fn python_package(shell: &Shell, name: &str, version: &str) -> Result<PathBuf> {
    let prefix = shell.current_dir().join(format!("target/tools/{name}-{version}"));
    let done = prefix.join(".installed");
    if !done.exists() {
        eprintln!("xtask: installing {name} {version} from PyPI in {}", prefix.display());
        install_packages(shell, &["python3-pip"])?;
        shell.remove_path(&prefix)?;
        let options = ["--quiet", "--no-deps", "--no-cache-dir", "--only-binary=:all:"];
        cmd!(shell, "python3 -m pip install {options...} --target {prefix} {name}=={version}")
            .run()?;
        shell.write_file(done, "")?;
    }
    Ok(prefix)
}

/// Installs programs from conda-forge under `target/tools/NAME` and returns that prefix.
pub fn conda_prefix(shell: &Shell, name: &str, arguments: &[&str]) -> Result<PathBuf> {
    let prefix = shell.current_dir().join("target/tools").join(name);
    let done = prefix.join(".installed");
    if !done.exists() {
        eprintln!("xtask: installing {} from conda-forge in {}", name, prefix.display());
        let micromamba = micromamba(shell)?;
        shell.remove_path(&prefix)?;
        cmd!(shell, "{micromamba} create --yes --quiet -p {prefix} -c conda-forge {arguments...}")
            .ignore_stdout()
            .run()?;
        shell.write_file(done, "")?;
    }
    Ok(prefix)
}

fn micromamba(shell: &Shell) -> Result<PathBuf> {
    if has_program("micromamba") {
        return Ok("micromamba".into());
    }
    let tools = shell.create_dir("target/tools")?;
    let program = tools.join("bin/micromamba");
    if !program.exists() {
        install_packages(shell, &["curl", "bzip2", "ca-certificates"])?;
        let platform = if cfg!(target_arch = "aarch64") { "linux-aarch64" } else { "linux-64" };
        let url =
            format!("https://conda.anaconda.org/conda-forge/{platform}/micromamba-2.3.3-0.tar.bz2");
        let archive = tools.join("micromamba.tar.bz2");
        cmd!(shell, "curl --fail --silent --show-error --location -o {archive} {url}").run()?;
        cmd!(shell, "tar -xf {archive} -C {tools} bin/micromamba").run()?;
    }
    Ok(program)
}

/// The sources of `core`, which targets without a prebuilt standard library need.
pub fn rust_sources(shell: &Shell) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let in_sysroot = Path::new(&cmd!(shell, "rustc --print sysroot").read()?).join(LIBRARY);
    if !in_sysroot.exists() {
        eprintln!("xtask: installing the Rust component rust-src");
        // It may be out of reach, and conda-forge has the same files.
        let _ = cmd!(shell, "rustup component add rust-src").run();
    }
    if in_sysroot.exists() {
        return Ok(in_sysroot);
    }
    let package = format!("rust-src={}", rust_version(shell)?);
    Ok(conda_prefix(shell, "rust-src", &["--no-deps", &package])?.join(LIBRARY))
}

pub fn rust_target(shell: &Shell, target: &str) -> Result<()> {
    let libraries = format!("lib/rustlib/{target}");
    let in_sysroot = Path::new(&cmd!(shell, "rustc --print sysroot").read()?).join(&libraries);
    if in_sysroot.exists() || cmd!(shell, "rustup target add {target}").run().is_ok() {
        return Ok(());
    }
    let package = format!("rust-std-{target}={}", rust_version(shell)?);
    let prefix = conda_prefix(shell, target, &["--no-deps", &package])?;
    eprintln!("xtask: copying it to {}", in_sysroot.display());
    Ok(cmd!(shell, "cp -rL").arg(prefix.join(libraries)).arg(in_sysroot).run()?)
}

fn rust_version(shell: &Shell) -> Result<String> {
    let line = cmd!(shell, "rustc --version").read()?;
    Ok(line.split(' ').nth(1).context("rustc did not tell its version")?.into())
}

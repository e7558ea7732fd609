//! Makes the .deb, the .rpm and the tarball from one tree of files.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{cargo, machine};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const SUMMARY: &str = "Mark and count RoCEv2 and TCP flows, and find out which one is being slowed";
/// The minor version of RHEL 9's glibc. Ubuntu 22.04 has 2.35.
const OLDEST_GLIBC: u32 = 34;
/// The source, from deploy/package, and where it goes. Upgrades keep a changed one.
const CONFIGURATION: [(&str, &str); 3] = [
    ("policy.toml", "/etc/rocemark/policy.toml"),
    ("rocemark.env", "/etc/rocemark/rocemark.env"),
    ("../slurm/50-rocemark.sh", "/etc/enroot/hooks.d/50-rocemark.sh"),
];
const FOR_SYSTEMD: [(&str, &str); 3] = [
    ("rocemark.service", "/usr/lib/systemd/system/rocemark.service"),
    ("sysusers.conf", "/usr/lib/sysusers.d/rocemark.conf"),
    ("tmpfiles.conf", "/usr/lib/tmpfiles.d/rocemark.conf"),
];
const FOR_SCHEDULERS: [&str; 3] = [
    "deploy/slurm/slurm-hook",
    "deploy/slurm/node-check",
    "deploy/kubernetes/node-problem-detector.json",
];
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "bash-completion/completions/rocemark"),
    ("zsh", "zsh/site-functions/_rocemark"),
    ("fish", "fish/vendor_completions.d/rocemark.fish"),
];

/// Returns the directory that holds the three.
pub fn build(shell: &Shell) -> Result<PathBuf> {
    machine::install_packages(shell, &["binutils", "rpm"])?;
    let binary = cargo::release_binary(shell)?;
    let needed = cmd!(shell, "objdump --private-headers {binary}").read()?;
    let glibc = needed
        .split("GLIBC_2.")
        .skip(1)
        .filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok())
        .max()
        .unwrap_or(0);
    ensure!(
        glibc <= OLDEST_GLIBC,
        "this binary needs glibc 2.{glibc}, which RHEL 9 lacks: build the packages on Debian 12 or older"
    );

    shell.remove_path("target/dist")?;
    let (dist, arch) = (shell.create_dir("target/dist")?, std::env::consts::ARCH);
    let name = format!("rocemark-{VERSION}-{arch}");
    let tree = dist.join(&name);
    fill(shell, &tree, &binary)?;
    cmd!(shell, "tar --create --gzip --owner=0 --group=0 --directory {dist} --file {dist}/{name}.tar.gz {name}").run()?;
    rpm(shell, &tree, &dist)?;
    deb(shell, &tree, &dist)?;
    shell.remove_path(tree)?;
    shell.read_dir(&dist)?.iter().for_each(|file| println!("{}", file.display()));
    Ok(dist)
}

fn fill(shell: &Shell, tree: &Path, binary: &Path) -> Result<()> {
    shell.copy_file(binary, shell.create_dir(tree.join("usr/bin"))?)?;
    for (source, place) in CONFIGURATION.into_iter().chain(FOR_SYSTEMD) {
        let file = tree.join(&place[1..]);
        shell.create_dir(file.with_file_name(""))?;
        shell.copy_file(format!("deploy/package/{source}"), file)?;
    }
    for file in FOR_SCHEDULERS {
        shell.copy_file(file, shell.create_dir(tree.join("usr/lib/rocemark"))?)?;
    }
    let share = tree.join("usr/share");
    for (name, place) in COMPLETIONS {
        shell.write_file(
            share.join(place),
            cmd!(shell, "{binary} completions {name}").read()? + "\n",
        )?;
    }
    let (pages, documents) =
        (shell.create_dir(share.join("man/man1"))?, shell.create_dir(share.join("doc/rocemark"))?);
    cmd!(shell, "{binary} manual {pages}").quiet().run()?;
    cmd!(shell, "gzip --recursive --no-name {pages}").quiet().run()?;
    cmd!(shell, "cp -r README.md CHANGELOG.md LICENSE-APACHE LICENSE-MIT docs {documents}")
        .quiet()
        .run()?;
    Ok(cmd!(shell, "chmod -R u=rwX,go=rX {tree}").quiet().run()?)
}

fn deb(shell: &Shell, tree: &Path, dist: &Path) -> Result<()> {
    let (control, arch) = (tree.join("DEBIAN"), cmd!(shell, "dpkg --print-architecture").read()?);
    let fields = format!(
        "Package: rocemark\nVersion: {VERSION}\nArchitecture: {arch}\nMaintainer: The rocemark project\nDepends: libc6 (>= 2.{OLDEST_GLIBC}), libgcc-s1\nSection: net\nPriority: optional\nDescription: {SUMMARY}\n"
    );
    shell.write_file(control.join("control"), fields)?;
    shell.write_file(
        control.join("conffiles"),
        CONFIGURATION.map(|(_, place)| format!("{place}\n")).concat(),
    )?;
    for script in ["preinst", "postinst", "prerm"] {
        shell.copy_file(format!("deploy/package/{script}"), &control)?;
        std::fs::set_permissions(control.join(script), std::fs::Permissions::from_mode(0o755))?;
    }
    Ok(cmd!(shell, "dpkg-deb --root-owner-group -Zgzip --build {tree} {dist}")
        .ignore_stdout()
        .run()?)
}

fn rpm(shell: &Shell, tree: &Path, dist: &Path) -> Result<()> {
    let work = shell.create_temp_dir()?;
    let script = |name: &str| shell.read_file(format!("deploy/package/{name}"));
    let configuration =
        CONFIGURATION.map(|(_, place)| format!("%config(noreplace) {place}\n")).concat();
    let for_systemd = FOR_SYSTEMD.map(|(_, place)| format!("{place}\n")).concat();
    let completions = COMPLETIONS.map(|(_, place)| format!("/usr/share/{place}\n")).concat();
    let spec = format!(
        "%define _rpmdir {dist}
%define _build_name_fmt %%{{NAME}}-%%{{VERSION}}-%%{{RELEASE}}.%%{{ARCH}}.rpm
%define _build_id_links none
%define __os_install_post %{{nil}}
Name: rocemark
Version: {VERSION}
Release: 1
Summary: {SUMMARY}
License: MIT OR Apache-2.0
%description
{SUMMARY}.
%install
cp -a '{tree}/.' %{{buildroot}}
%pre
{preinst}%post
{postinst}%preun
{prerm}%files
/usr/bin/rocemark
/usr/lib/rocemark
{for_systemd}%doc /usr/share/doc/rocemark
/usr/share/man/man1/*
%dir /etc/rocemark
{configuration}{completions}",
        dist = dist.display(),
        tree = tree.display(),
        preinst = script("preinst")?,
        postinst = script("postinst")?,
        prerm = script("prerm")?,
    );
    let (top, file) =
        (format!("_topdir {}", work.path().display()), work.path().join("rocemark.spec"));
    shell.write_file(&file, spec)?;
    Ok(cmd!(shell, "rpmbuild --quiet -bb --define {top} {file}").run()?)
}

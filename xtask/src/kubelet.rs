//! Runs the chart's pod and NCCL under a real kubelet and containerd, in QEMU.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use xshell::{Shell, cmd};

use crate::kernels::Choice;
use crate::vm::{self, Platform};
use crate::{cargo, machine};

const HOME: &str = "target/vm/kubelet";

pub fn run(shell: &Shell, filters: &[String]) -> Result<()> {
    machine::install_packages(shell, &vm::PACKAGES)?;
    machine::install_packages(shell, &["runc"])?;
    let binary = cargo::release_binary(shell)?;
    let program = cargo::test_program(shell, "kubelet")?;
    let tools = shell.create_dir("target/vm/bin")?;
    vm::build_nccl_rank(shell, &tools)?;
    let kubernetes =
        machine::conda_prefix(shell, "kubelet", &["kubernetes-node=1.34", "kubernetes-helm"])?;
    let runtime = runtime(shell)?;
    image(shell, "busybox", None)?;
    image(shell, "rocemark", Some(&binary))?;
    let variables = format!(
        "export ROCEMARK_BINARY='{}' ROCEMARK_TOOLS='{}:{}/bin:{}/usr/bin' CI=true",
        binary.display(),
        tools.display(),
        kubernetes.display(),
        runtime.display(),
    );

    let listed = cmd!(shell, "{program} --list --format=terse {filters...}").read()?;
    let tests: Vec<&str> = listed.lines().filter_map(|line| line.strip_suffix(": test")).collect();
    ensure!(!tests.is_empty(), "no test has such a name");
    // Each gets a node of its own: lockdown cannot be undone, nor exclusive mode once there are pods.
    for test in tests {
        let script = format!("{variables}\n'{}' --nocapture --exact {test}", program.display());
        vm::boot(shell, &Platform::x86(), &[Choice::NEWEST], |_, _| Ok(script.clone()))?;
    }
    Ok(())
}

/// Unpacks Debian 13's containerd, as Debian 12's has no NRI, and the parser of AppArmor's profiles.
fn runtime(shell: &Shell) -> Result<PathBuf> {
    let home = shell.create_dir(format!("{HOME}/runtime"))?;
    let _inside = shell.push_dir(&home);
    if !shell.path_exists(".installed") {
        eprintln!("xtask: downloading containerd and AppArmor to {}", home.display());
        machine::update_package_lists(shell)?;
        machine::unpack_packages(shell, &[], &["apparmor".into()])?;
        let apt = machine::apt_of_suite(shell, &home.join("apt"), "amd64", "trixie")?;
        machine::unpack_packages(shell, &apt, &["containerd".into()])?;
        shell.write_file(".installed", "")?;
    }
    Ok(home)
}

/// Writes an image as `docker save` does. It has Busybox, and `program` with its libraries.
fn image(shell: &Shell, name: &str, program: Option<&Path>) -> Result<()> {
    let draft = shell.create_temp_dir()?;
    let archive = shell.create_dir(HOME)?.join(format!("{name}.tar"));
    let _inside = shell.push_dir(draft.path());
    shell.copy_file("/bin/busybox", shell.create_dir("root/bin")?)?;
    cmd!(shell, "ln -s busybox root/bin/sh").quiet().run()?;
    if let Some(program) = program {
        shell.copy_file(program, shell.create_dir("root/usr/bin")?)?;
        let needed = cmd!(shell, "ldd {program}").read()?;
        let libraries = needed.split_whitespace().filter(|word| word.starts_with('/'));
        cmd!(shell, "cp --dereference --parents {libraries...} root").quiet().run()?;
    }
    cmd!(shell, "tar --create --file layer.tar --directory root .").quiet().run()?;
    let sum = cmd!(shell, "sha256sum layer.tar").read()?;
    let digest = sum.split(' ').next().context("sha256sum printed nothing")?;
    let config = json!({
        "architecture": "amd64",
        "os": "linux",
        // What a pod's sandbox runs.
        "config": {"Entrypoint": ["/bin/busybox", "sleep", "1d"]},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{digest}")]},
    });
    let tag = format!("localhost/{name}:test");
    let manifest = json!([{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]);
    shell.write_file("config.json", config.to_string())?;
    shell.write_file("manifest.json", manifest.to_string())?;
    Ok(cmd!(shell, "tar -cf {archive} manifest.json config.json layer.tar").quiet().run()?)
}

//! The kernels that the guest tests boot. They are unpacked under target/vm, and never installed.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use xshell::{Shell, cmd};

use crate::machine;
use crate::vm::Platform;

#[derive(Clone, PartialEq)]
pub enum Choice {
    Debian {
        /// How its meta package's name goes on after `linux-image-`.
        flavour: &'static str,
        /// `None` is this machine's own.
        suite: Option<&'static str>,
    },
    /// A directory with `boot/vmlinuz-RELEASE` and `lib/modules/RELEASE`.
    Built(PathBuf),
}

impl Choice {
    pub const LINUX_6_1: Self = Self::Debian { flavour: "", suite: None };
    pub const LINUX_6_12: Self = Self::Debian { flavour: "6.12-", suite: None };
    pub const NEWEST: Self = Self::Debian { flavour: "", suite: Some("trixie-backports") };
    pub const USUAL: [Self; 2] = [Self::LINUX_6_1, Self::LINUX_6_12];
}

impl FromStr for Choice {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "6.1" => Self::LINUX_6_1,
            "6.12" => Self::LINUX_6_12,
            "rt" => Self::Debian { flavour: "rt-", suite: Some("trixie") },
            "newest" => Self::NEWEST,
            _ => Self::Built(Path::new(name).canonicalize().context(
                "give 6.1, 6.12, rt, newest, or a directory with boot/ and lib/modules/",
            )?),
        })
    }
}

pub struct Kernel {
    /// Where its initramfs and its guest's files go.
    pub home: PathBuf,
    /// The directory that has its `lib/modules`.
    pub tree: PathBuf,
    pub release: String,
}

impl Kernel {
    pub fn get(shell: &Shell, platform: &Platform, choice: &Choice) -> Result<Self> {
        match choice {
            Choice::Debian { flavour, suite } => download(shell, platform, flavour, *suite),
            Choice::Built(tree) => {
                let releases = shell.read_dir(tree.join("lib/modules"))?;
                ensure!(releases.len() == 1, "{} must hold one kernel's modules", tree.display());
                let release = releases[0].file_name().unwrap_or_default().display().to_string();
                let home = shell.create_dir(format!("target/vm/{release}"))?;
                Ok(Self { home, tree: tree.clone(), release })
            }
        }
    }

    /// Debian has moved it among the modules since Linux 7.
    pub fn image(&self) -> PathBuf {
        let usual = self.tree.join(format!("boot/vmlinuz-{}", self.release));
        let moved = self.tree.join(format!("lib/modules/{}/vmlinuz", self.release));
        if usual.exists() { usual } else { moved }
    }
}

fn download(
    shell: &Shell,
    platform: &Platform,
    flavour: &str,
    suite: Option<&str>,
) -> Result<Kernel> {
    let meta_package = format!("linux-image-{flavour}{}", platform.architecture);
    let name = suite.map_or(meta_package.clone(), |suite| format!("{meta_package}-{suite}"));
    let home = shell.create_dir(format!("target/vm/{name}"))?;
    let _inside = shell.push_dir(&home);
    let kernel = |release| Kernel { home: home.clone(), tree: home.clone(), release };
    if let Ok(release) = shell.read_file("release") {
        return Ok(kernel(release));
    }
    if platform.apt.is_empty() {
        machine::update_package_lists(shell)?;
    }
    let apt = &match suite {
        Some(suite) => {
            machine::apt_of_suite(shell, &home.join("apt"), platform.architecture, suite)?
        }
        None => platform.apt.clone(),
    };
    let dependencies = |package: &str| -> Result<Vec<String>> {
        let listed = cmd!(shell, "apt-cache {apt...} depends {package}").read()?;
        let names = listed.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
        Ok(names.map(String::from).collect())
    };
    let image =
        dependencies(&meta_package)?.into_iter().find(|name| name.starts_with("linux-image-"));
    let image = image.with_context(|| {
        format!("apt knows no {meta_package}: these tests need Debian 12's package sources")
    })?;
    let release = image.trim_start_matches("linux-image-").to_owned();
    let mut packages = dependencies(&image)?;
    packages.retain(|name| name.ends_with(&release));
    packages.push(image);
    eprintln!("xtask: downloading Linux {release} to {}", home.display());
    machine::unpack_packages(shell, apt, &packages)?;
    if !shell.path_exists("lib") {
        std::os::unix::fs::symlink("usr/lib", home.join("lib"))?;
    }
    // The guest has none of this hardware, and `depmod` would unpack every driver for it.
    for unused in ["sound", "drivers/gpu", "drivers/media", "drivers/net/wireless"] {
        shell.remove_path(format!("lib/modules/{release}/kernel/{unused}"))?;
    }
    cmd!(shell, "depmod --basedir . {release}").quiet().run()?;
    shell.write_file("release", &release)?;
    Ok(kernel(release))
}

//! What a process needs to use verbs at all: libibverbs, a provider, and memory that it may lock.
//!
//! How libibverbs finds a provider is from rdma-core 65, libibverbs/dynamic_driver.c.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;

use roce_model::host::{Driver, Port};
use roce_model::job::{Job, LockedMemory, Provider, VerbsStack};
use rustix::thread::CapabilitySet;

use super::VERBS;
use crate::{Root, verbs};

/// Where the loaders of glibc and musl look without being told.
const SYSTEM_DIRECTORIES: [&str; 10] = [
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/lib/x86_64-linux-gnu",
    "/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/lib64",
    "/usr/lib",
    "/lib",
    "/usr/local/lib",
    "/usr/local/lib64",
];
const LIBRARY_NAMES: [&str; 2] = ["libibverbs.so.1", "libibverbs.so"];
const MAX_LIBRARY_BYTES: u64 = 16 << 20;

/// The files that the job's loader can find.
struct Libraries<'a> {
    root: &'a Root,
    job: &'a Job,
    paths: Vec<String>,
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The paths and names in a binary file.
fn strings(bytes: &[u8]) -> impl Iterator<Item = &str> {
    bytes.split(|&byte| byte == 0).filter_map(|text| str::from_utf8(text).ok())
}

impl<'a> Libraries<'a> {
    fn of(root: &'a Root, job: &'a Job) -> Self {
        let mut all = Self { root, job, paths: job.mapped.iter().cloned().collect() };
        let value = |variable| job.get(variable).map_or("", |set| set.value.as_str());
        for directory in value("LD_LIBRARY_PATH").split([':', ';']) {
            all.paths.extend(all.list(directory));
        }
        let cache = all.bytes("/etc/ld.so.cache");
        all.paths.extend(strings(&cache).filter(|text| text.starts_with('/')).map(String::from));
        for directory in SYSTEM_DIRECTORIES {
            all.paths.extend(all.list(directory));
        }
        // Conda's programs have this in their RPATH.
        if let Some(conda) = job.get("CONDA_PREFIX") {
            all.paths.extend(all.list(&format!("{}/lib", conda.value)));
        }
        all
    }

    fn list(&self, directory: &str) -> Vec<String> {
        if !directory.starts_with('/') {
            return Vec::new();
        }
        let names = self.root.list(&format!("{}{directory}", self.job.prefix));
        names.iter().map(|name| format!("{}/{name}", directory.trim_end_matches('/'))).collect()
    }

    fn bytes(&self, path: &str) -> Vec<u8> {
        self.root.file_of_image(&self.job.prefix, path, MAX_LIBRARY_BYTES).unwrap_or_default()
    }

    /// False for a link that leads nowhere, and for a stale entry of the loader's cache.
    fn has(&self, path: &str) -> bool {
        let found = self.root.file_of_image(&self.job.prefix, path, 0);
        !found.is_err_and(|error| error.kind() == ErrorKind::NotFound)
    }

    /// Every libibverbs that the job may take. One that it has loaded is the only one.
    fn of_verbs(&self) -> Vec<String> {
        if let Some(loaded) = self.job.library("libibverbs") {
            return vec![loaded.into()];
        }
        // NCCL 2.30, src/misc/ibvsymbols.cc.
        let named = self.job.get("NCCL_IBVERBS_LIB").map(|set| set.value.clone());
        let usual = self.paths.iter().filter(|path| LIBRARY_NAMES.contains(&file_name(path)));
        named.into_iter().chain(usual.cloned()).filter(|path| self.has(path)).collect()
    }

    /// Whether the libibverbs at `library` would load the provider `name`.
    fn provider(&self, library: &str, name: &str) -> Provider {
        let is_loaded = [".so", "-rdmav"]
            .iter()
            .any(|end| self.job.library(&format!("lib{name}{end}")).is_some());
        if is_loaded {
            return Provider::Fits;
        }
        // The library has its directories and the version of its providers as strings.
        let content = self.bytes(library);
        let pattern = strings(&content).find(|text| text.contains("/lib%s-rdmav"));
        let file = match strings(&content).find(|text| text.contains("lib%s-rdmav")) {
            Some(pattern) => file_name(pattern).replace("%s", name),
            None => format!("lib{name}-rdmav"),
        };
        let beside = library.rsplit_once('/').map_or("", |(directory, _)| directory);
        let own = pattern.and_then(|pattern| pattern.rsplit_once('/'));
        let own = own.map_or(format!("{beside}/libibverbs"), |(directory, _)| directory.into());
        let is_it = |path: &String| file_name(path).starts_with(&file) && self.has(path);
        let places = [self.list(&own), self.list(beside)];
        if !places.iter().flatten().chain(&self.paths).any(is_it) {
            return Provider::Missing { file };
        }
        match strings(&content).find(|text| text.ends_with("/libibverbs.d")) {
            Some(directory) if !self.configures(directory, name) => {
                // A provider registers itself however it is loaded, and newer NCCL opens mlx5's for
                // its direct verbs (NCCL 2.30, src/misc/mlx5dvsymbols.cc).
                let is_direct =
                    |path: &String| file_name(path).starts_with(&format!("lib{name}.so"));
                let can_be_linked = self.paths.iter().any(is_direct);
                Provider::NotConfigured { directory: directory.into(), can_be_linked }
            }
            _ => Provider::Fits,
        }
    }

    fn configures(&self, directory: &str, name: &str) -> bool {
        let files = self.list(directory).into_iter().map(|file| self.bytes(&file));
        let variables =
            ["RDMAV_DRIVERS", "IBV_DRIVERS"].iter().filter_map(|name| self.job.get(name));
        let mut texts = files.chain(variables.map(|set| set.value.clone().into_bytes()));
        texts.any(|text| String::from_utf8_lossy(&text).contains(name))
    }
}

/// `None` for a copy of a host's files that has neither libraries nor limits.
pub fn verbs_stack(root: &Root, job: &Job, ports: &[Port]) -> Option<VerbsStack> {
    let libraries = Libraries::of(root, job);
    let is_libc = |path: String| {
        ["libc.so", "libc-2", "ld-musl"].iter().any(|start| file_name(&path).starts_with(start))
    };
    let sees_libraries =
        SYSTEM_DIRECTORIES.iter().flat_map(|place| libraries.list(place)).any(is_libc);
    let candidates = libraries.of_verbs();
    let is_in_view = root.is_live() || sees_libraries;
    let locked_memory = match job.pid {
        Some(pid) => locked_memory(root, &pid.to_string()),
        // A job that starts from here inherits our limit, as it does our environment.
        None if is_in_view => locked_memory(root, "self")
            .or_else(|| locked_memory(&Root::new("/".as_ref()).ok()?, "self")),
        None => None,
    };
    if !is_in_view && locked_memory.is_none() {
        return None;
    }
    let mut providers = BTreeMap::new();
    if is_in_view {
        let listed = devices_listed_here(root, job);
        for port in ports {
            let Some((name, newest_abi)) = Driver::of(port).provider else { continue };
            let found = candidates.iter().map(|library| libraries.provider(library, name)).min();
            let abi = abi_of(root, &port.device).filter(|abi| *abi > newest_abi);
            let provider = match (found, &listed, abi) {
                (None, ..) => continue,
                (_, Some(listed), _) if listed.contains(&port.device) => Provider::Fits,
                (Some(Provider::Fits), Some(_), _) => Provider::Refuses,
                (Some(Provider::Fits), None, Some(abi)) => Provider::OfVendor { abi },
                (Some(found), ..) => found,
            };
            providers.insert(port.device.clone(), provider);
        }
    }
    let library = candidates.into_iter().next();
    Some(VerbsStack { sees_libraries, library, providers, locked_memory })
}

/// What libibverbs itself says, if the job would get the one that this process gets.
fn devices_listed_here(root: &Root, job: &Job) -> Option<BTreeSet<String>> {
    let has_its_own =
        ["CONDA_PREFIX", "NCCL_IBVERBS_LIB"].iter().any(|name| job.get(name).is_some());
    let is_here = root.path("/") == std::path::Path::new("/") && job.pid.is_none();
    if is_here && !has_its_own { verbs::device_names().ok() } else { None }
}

fn abi_of(root: &Root, device: &str) -> Option<u32> {
    let is_its =
        |node: &String| root.text(&format!("{VERBS}/{node}/ibdev")).as_deref() == Some(device);
    root.number(&format!("{VERBS}/{}/abi_version", root.list(VERBS).into_iter().find(is_its)?))
}

/// The soft limit holds unless the process has CAP_IPC_LOCK in the first user namespace (Linux
/// 6.12, `ib_umem_get` in drivers/infiniband/core/umem.c).
fn locked_memory(root: &Root, process: &str) -> Option<LockedMemory> {
    let first_word_after = |file: &str, label: &str| {
        let text = root.text(&format!("/proc/{process}/{file}"))?;
        let rest = text.lines().find_map(|line| line.strip_prefix(label))?;
        rest.split_whitespace().next().map(String::from)
    };
    let limit = first_word_after("limits", "Max locked memory")?;
    let capabilities = u64::from_str_radix(&first_word_after("status", "CapEff:")?, 16).ok()?;
    let users = root.text(&format!("/proc/{process}/uid_map"));
    let is_in_first = users.is_none_or(|map| map.split_whitespace().eq(["0", "0", "4294967295"]));
    let is_exempt = is_in_first && capabilities & CapabilitySet::IPC_LOCK.bits() != 0;
    if is_exempt || limit == "unlimited" {
        return Some(LockedMemory::Unlimited);
    }
    limit.parse().ok().map(LockedMemory::Bytes)
}

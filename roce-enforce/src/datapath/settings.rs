//! The policy in force: publishing a new one in one step, and reading it back.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aya::maps::{HashMap, Map, MapData};
use roce_common::control::{Control, Link as LinkRules, SETTINGS_WORDS};
use roce_common::table::Stamp;
use roce_linux::netlink::link::LinkInfo;
use roce_model::policy::{Cgroup, Compiled, Mode, Policy};
use serde::{Deserialize, Serialize};

use super::delta::DaemonRequest;
use super::rdma::{ClassNotice, RdmaSettings};
use super::stacking::{Stacking, UpperTag, union};
use super::sys::GracePeriod;
use super::tenants::Census;
use super::trial::Trial;
use super::{DatapathMaps, Hook, HookPoint};

/// What the datapath was asked to do. It is stored beside the rules, for other processes to read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DatapathSettings {
    /// What is done to packets that differ from the policy.
    pub mode: Mode,
    pub(crate) hook: Hook,
    pub(crate) mirror: bool,
    /// XDP discards the mirror's copies. Such state is never pinned.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) consumes: bool,
    pub(crate) idle_timeout: Duration,
    /// The names and patterns of all interfaces that were asked for.
    pub patterns: Vec<String>,
    /// The interfaces that those matched at the last change.
    pub interfaces: Vec<AttachedInterface>,
    /// The inode of the network namespace in which the interface indexes hold.
    pub namespace: u64,
    /// The file that the policy came from, if any.
    pub policy_path: Option<PathBuf>,
    /// The policy as it was written. [`Self::policy`] parses it.
    pub policy_text: String,
    /// The cgroups that the rules name, as far as they exist.
    pub(crate) cgroups: BTreeMap<String, Cgroup>,
    /// Interfaces that a pattern matches, and that `detach` has taken out.
    #[serde(default)]
    pub excluded: Vec<String>,
    /// What the agent asked for last. Only the last entry counts: stored settings can have more.
    #[serde(default)]
    pub(super) daemons: Vec<DaemonRequest>,
    /// A change that is undone unless it is confirmed.
    #[serde(default)]
    pub trial: Option<Trial>,
    /// The checksum of a policy whose trial was undone. No agent brings it back by itself.
    #[serde(default)]
    pub(super) undone_policy: Option<u32>,
    /// `None` unless the verbs kprobe is asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rdma: Option<RdmaSettings>,
}

/// An interface that the datapath is on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AttachedInterface {
    /// The kernel's index for it.
    pub index: u32,
    /// Its name when the settings were made.
    pub name: String,
    pub(crate) is_raw_ip: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) stacking: Option<Stacking>,
}

impl AttachedInterface {
    /// `links` are all that there are.
    pub(super) fn new(link: &LinkInfo, links: &[LinkInfo]) -> Self {
        Self {
            index: link.index,
            name: link.name.clone(),
            is_raw_ip: link.is_raw_ip(),
            stacking: Stacking::of(link, links),
        }
    }
}

impl DatapathSettings {
    /// Reads again if another process publishes meanwhile.
    pub(super) fn stored_in(control: &Control) -> Result<Self> {
        loop {
            let stamp = Stamp(control.stamp.get());
            fence(Ordering::Acquire);
            let bank = &control.banks[stamp.bank()];
            let len = bank.settings_len.get() as usize;
            let bytes: Vec<u8> =
                bank.settings.iter().flat_map(|word| word.get().to_le_bytes()).take(len).collect();
            fence(Ordering::Acquire);
            if control.stamp.get() == stamp.0 {
                return serde_json::from_slice(&bytes)
                    .context("the stored settings are damaged: detach and attach again");
            }
        }
    }

    /// The policy in force.
    pub fn policy(&self) -> Result<Policy> {
        let policy = Policy::parse(&self.policy_text, "the policy in force")?;
        Ok(Policy { path: self.policy_path.clone(), ..policy })
    }

    pub(super) fn compile<'a>(&self, policy: &'a Policy) -> Compiled<'a> {
        Compiled::new(policy, |path| self.cgroups.get(path).copied())
            .with_verbs_probe(self.rdma.as_ref().is_some_and(|rdma| !rdma.only_observes))
    }

    /// Whether the verbs kprobe is all that was asked for.
    pub fn is_only_rdma(&self) -> bool {
        self.rdma.is_some() && self.patterns.is_empty()
    }

    /// Where the datapath's programs go. The verbs kprobe alone needs none of them.
    pub(super) fn points(&self) -> impl Iterator<Item = HookPoint> {
        (!self.is_only_rdma()).then(|| self.hook.points()).into_iter().flatten()
    }

    /// The mode that holds for queue pairs.
    pub fn rdma_mode(&self) -> Mode {
        match &self.rdma {
            Some(rdma) if !rdma.only_observes => self.mode,
            _ => Mode::Observe,
        }
    }

    /// Whether the verbs kprobe must be able to write, now or once a trial is undone.
    pub(super) fn needs_writes(&self) -> bool {
        let previous = self.trial.clone().map(|trial| trial.undone(self.clone()));
        [self].into_iter().chain(&previous).any(|settings| settings.rdma_mode() != Mode::Observe)
    }

    /// The interface with this index, if the datapath is on it.
    pub(super) fn interface(&self, index: u32) -> Option<&AttachedInterface> {
        self.interfaces.iter().find(|interface| interface.index == index)
    }

    /// One bank of the links map.
    fn links(&self, bank: usize, compiled: &Compiled<'_>) -> BTreeMap<u64, LinkRules> {
        let mut links = BTreeMap::<u64, LinkRules>::new();
        let mut add = |key, rules, flags| {
            let link = links.entry(key).or_default();
            *link = LinkRules { rules: union(link.rules, rules), flags: link.flags | flags };
        };
        let unnamed = compiled.rules_on(None);
        add(LinkRules::key(bank, 0), unnamed, 0);
        for interface in &self.interfaces {
            let rules = compiled.rules_on(Some(&interface.name));
            let own_key = LinkRules::key(bank, interface.index);
            add(own_key, rules, if interface.is_raw_ip { LinkRules::RAW_IP } else { 0 });
            let Some(deferral) = self.deferral(interface, compiled) else { continue };
            add(own_key, rules, LinkRules::DEFERS);
            if rules == unnamed {
                continue;
            }
            for carrier in deferral.to {
                let key = match deferral.sign {
                    UpperTag::All | UpperTag::None => LinkRules::key(bank, carrier.index),
                    UpperTag::Vlan(id) => LinkRules::vlan_key(bank, carrier.index, id),
                    UpperTag::Mac(address) => LinkRules::mac_key(bank, address),
                };
                add(key, rules, 0);
            }
        }
        links
    }
}

impl DatapathMaps {
    /// Changes whenever the settings do.
    pub fn generation(&self) -> u64 {
        Stamp(self.control().stamp.get()).generation()
    }

    pub fn settings(&self) -> Result<DatapathSettings> {
        DatapathSettings::stored_in(self.control())
    }

    /// Fills the idle bank and flips to it. Up to that one store nothing has changed, so neither a
    /// failure nor a crash can leave half a policy in force.
    ///
    /// The jobs are looked up under `root`. Only settings with the rules in force may come without.
    pub(super) fn publish(
        &self,
        settings: &DatapathSettings,
        root: Option<&Path>,
        grace: &GracePeriod,
    ) -> Result<()> {
        let policy = settings.policy()?;
        let compiled = settings.compile(&policy);
        let json = serde_json::to_vec(settings)?;
        ensure!(
            json.len() <= SETTINGS_WORDS * 8,
            "the policy and interface list are too large together: shorten the policy's comments"
        );

        let control = self.control();
        let current = Stamp(control.stamp.get());
        if current.generation() > 1 {
            // A packet may still be in the bank that the last flip left.
            grace.wait()?;
        }
        let stamp = current
            .next(compiled.uses_roce_src_port(), compiled.uses_cgroups())
            .with(Stamp::MIRROR, settings.mirror)
            .with(Stamp::CONSUMES, settings.consumes);
        let links = settings.links(stamp.bank(), &compiled);
        let stamp = stamp.with(Stamp::PLAIN_LINKS, links.values().all(|link| link.flags == 0));
        let bank = &control.banks[stamp.bank()];
        compiled.write(settings.mode, &bank.rules);
        bank.settings_len.set(json.len() as u32);
        for (word, chunk) in bank.settings.iter().zip(json.chunks(8)) {
            word.set(u64::from_le_bytes(std::array::from_fn(|at| {
                chunk.get(at).copied().unwrap_or(0)
            })));
        }
        self.write_links(stamp.bank(), &links)
            .context("cannot store the rules of each interface")?;
        if let Some(rdma) = &settings.rdma {
            self.rdma()?
                .write_ports(stamp.bank(), rdma, &compiled, &policy, settings.mode)
                .context("cannot store the rules of each RDMA port")?;
        }
        match self.tenants() {
            Ok(tenants) => {
                let entries = match root {
                    Some(root) => Census::take(&policy, &compiled, root)?.entries,
                    None => tenants.read(current.bank())?,
                };
                tenants.write(stamp.bank(), &entries).context("cannot store the jobs' rules")?;
            }
            Err(error) if compiled.has_tenants() => return Err(error),
            Err(_) => {}
        }
        // The kernel itself ends a trial's dropping, whatever happens to every process.
        if let Some(trial) = &settings.trial {
            control.lease_ns.set(trial.lease().as_nanos() as u64);
        }
        control.stamp.compare_and_swap(current.0, stamp.0);
        if self.is_pinned && settings.trial.is_none() {
            control.lease_ns.set(0);
        }
        ClassNotice::follow(self, settings, &policy);
        Ok(())
    }

    fn write_links(&self, bank: usize, entries: &BTreeMap<u64, LinkRules>) -> Result<()> {
        const WORDS: usize = size_of::<LinkRules>() / 8;
        let map = MapData::from_fd(self.links.fd().as_fd().try_clone_to_owned()?)?;
        let mut links: HashMap<_, u64, [u64; WORDS]> = Map::HashMap(map).try_into()?;
        let keys: Vec<u64> = links.keys().collect::<Result<_, _>>()?;
        for stale in keys.iter().filter(|&&key| LinkRules::bank_of(key) == bank) {
            links.remove(stale)?;
        }
        for (key, &LinkRules { rules: [a, b, c, d], flags }) in entries {
            links.insert(key, [a, b, c, d, flags], 0)?;
        }
        Ok(())
    }
}

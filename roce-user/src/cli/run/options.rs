//! What the options of `run` come to.

use anyhow::{Result, ensure};
use roce_enforce::configfs;
use roce_enforce::datapath::{AttachRequest, DEFAULT_FLOWS, DEFAULT_IDLE_TIMEOUT, Hook, PinDir};
use roce_linux::host::Configfs;
use roce_model::host::PortFilter;
use roce_model::policy::{Mode, Policy};

use super::Run;
use crate::agent::EpisodeProgram;
use crate::cli::Common;
use crate::sources::mirror::MirrorPorts;
use crate::sources::nic::{NicScope, Sampler};
use crate::sources::sniffer::{self, Limits};

impl Run {
    /// Whether it puts any program of its own in the kernel's way.
    pub(super) fn attaches(&self) -> bool {
        !self.attaching.interfaces.is_empty() || self.attaching.rdma.is_some()
    }

    /// sFlow and a capture stream come from elsewhere, and this node's ports would only confuse.
    pub(super) fn watches_nic(&self) -> bool {
        self.attaches() || (self.sflow.is_none() && self.capture.as_deref() != Some("-"))
    }

    /// The mode that overrides the policy's.
    pub(super) fn mode(&self) -> Option<Mode> {
        if self.mirror { Some(Mode::Observe) } else { self.attaching.mode }
    }

    pub(super) fn request(&self, common: &Common, policy: &Policy) -> Result<AttachRequest> {
        Ok(AttachRequest {
            mode: self.mode(),
            mirror: self.mirror,
            consumes: self.consume,
            pins: self.pin_dir.as_deref().map(PinDir::new),
            logs: common.verbose,
            ..self.attaching.request(common, policy, &self.excluding)?
        })
    }

    pub(super) fn check(&self, common: &Common, policy: &Policy) -> Result<()> {
        ensure!(
            !self.mirror || !self.attaching.interfaces.is_empty(),
            "--mirror concerns interfaces: give --interface"
        );
        ensure!(
            !self.consume || self.mirror && self.attaching.hook == Some(Hook::Xdp),
            "--consume discards a mirror's copies in the driver: give --mirror and --hook xdp"
        );
        if !self.attaches() && self.sflow.is_none() && self.capture.is_none() {
            ensure!(
                self.attaching.mode.is_none() && self.pin_dir.is_none(),
                "--mode and --pin-dir concern what is attached: give --interface or --rdma"
            );
            let scope = NicScope {
                ports: PortFilter {
                    exclude: self.excluding.patterns(policy),
                    ..PortFilter::default()
                },
                ..NicScope::default()
            };
            ensure!(
                Sampler::new(common.root()?, scope).has_devices(),
                "there is no RDMA port to watch: give --interface or --sflow"
            );
        }
        if let Some(program) = &self.on_episode {
            EpisodeProgram::check(program)?;
        }
        let sees_copies = self.mirror || !self.attaches();
        ensure!(
            !sees_copies || self.attaching.mode.is_none_or(|mode| mode == Mode::Observe),
            "with a mirror, a capture or sFlow it only observes, as it sees copies: leave out --mode"
        );
        ensure!(
            !self.watch_policy || policy.path.is_some(),
            "--watch-policy needs a file to watch: give --policy"
        );
        common.root()?;
        if self.attaches() {
            self.attaching.guard(&self.request(common, policy)?)?;
        }
        Ok(())
    }

    /// The RDMA ports behind what it watches. The verbs kprobe is on all of them.
    pub(super) fn scope(
        &self,
        common: &Common,
        policy: &Policy,
        has_rdma: bool,
    ) -> Result<NicScope> {
        let mut only = self.attaching.interfaces.clone();
        if let Some(name) = &self.capture {
            let port = sniffer::rdma_port(&common.root()?, name);
            only.push(port.map_or(name.as_str(), |(device, _)| device).into());
        }
        if has_rdma {
            only.clear();
        }
        // Only metrics and the history have a use for `default_roce_tos`.
        let is_asked = self.listen.is_some() || self.history.is_some();
        let configfs = if is_asked { configfs::OPEN } else { Configfs::AsFound };
        Ok(NicScope {
            ports: PortFilter { exclude: self.excluding.patterns(policy), only },
            configfs,
            ..NicScope::with_queue_pairs(policy)
        })
    }

    pub(super) fn limits(&self) -> Limits {
        Limits {
            max_flows: self.attaching.max_flows.unwrap_or(DEFAULT_FLOWS),
            idle_timeout: self.attaching.idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT),
            link_speed: self.link_speed,
        }
    }

    pub(super) fn mirror_ports(&self) -> MirrorPorts {
        MirrorPorts { patterns: self.attaching.interfaces.clone(), link_speed: self.link_speed }
    }
}

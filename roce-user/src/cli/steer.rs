use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use roce_linux::Root;
use roce_linux::host::{Configfs, read_settings};
use roce_model::policy::Policy;
use roce_model::steering::{Peer, Sender, Table, Unsteered};
use roce_model::text::{self, count, printable_path, some_of};
use roce_model::{Finding, Window};

use super::Common;
use super::arguments::{Pinned, duration};
use super::probe::{MAX_PEERS, peers};
use crate::agent::steering_findings;
use crate::sources::probe::Rail;
use crate::sources::steering::{Learner, Probed};

/// Spread new queue pairs over the fabric's paths, with no change to the job
#[derive(clap::Args)]
#[command(
    after_help = "It traces which UDP source ports take which path to each peer. From then on, a queue pair that
connects to one with flow label 0 gets the label of the emptiest uplink. That needs `rocemark attach
--mode fill` or `rewrite`. Where peers run `rocemark probe serve`, faulty paths are avoided.

Examples:
  rocemark steer --dry-run 10.2.0.2
  sudo rocemark steer 'gpu[01-64]-rail[0-7]'
  sudo rocemark steer peers.txt --from 10.1.0.7
  sudo rocemark steer --clear"
)]
pub struct Steer {
    /// A RoCE port's address or name, a range such as gpu[01-64], or a file that lists them
    #[arg(value_name = "PEER", required_unless_present = "clear")]
    peers: Vec<String>,
    /// Steer from this address of a RoCE port; may be repeated [default: each that has a route]
    #[arg(long, value_name = "ADDR", value_delimiter = ',')]
    from: Vec<IpAddr>,
    /// Show the paths and what it would do, and change nothing. This needs no root
    #[arg(long)]
    dry_run: bool,
    /// Stop learning after this long, and leave the other peers to chance
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    timeout: Duration,
    /// End steering. Queue pairs keep the paths that they have
    #[arg(long, conflicts_with_all = ["peers", "from", "dry_run", "timeout"])]
    clear: bool,
    #[command(flatten)]
    pinned: Pinned,
}

/// The rails that can be steered with their peers, and what is left out.
#[derive(Default)]
struct Work {
    rails: Vec<(Rail, Vec<SocketAddr>)>,
    refused: Vec<Finding>,
    unrouted: Vec<IpAddr>,
}

impl Steer {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let pins = self.pinned.pins_for(common);
        if self.clear {
            if pins.clear_steering()? {
                log::info!("steering has ended; queue pairs keep their paths");
            } else {
                log::info!("nothing is steered in {}", printable_path(pins.path()));
            }
            return Ok(ExitCode::SUCCESS);
        }
        let mut peers = peers(&self.peers, MAX_PEERS)?;
        peers.dedup_by_key(|peer| peer.ip());
        let covered = if self.dry_run { None } else { Some(pins.steerable_ports(&common.root)?) };
        let (root, policy) = (common.root()?, self.pinned.policy_of_queue_pairs(common)?);
        let work = self.work(&root, &policy, &peers, covered.as_deref())?;

        let start = Instant::now();
        let (deadline, senders) = (start + self.timeout, work.rails.len());
        let learner = Learner { root: &root, policy: &policy, deadline, senders };
        let (senders, probed): (Vec<_>, Vec<_>) =
            learner.learn_all(&work.rails)?.into_iter().unzip();
        let mut findings = work.refused;
        findings.extend(steering_findings::of_peers(&senders, &work.unrouted));
        let steers_any = senders.iter().flat_map(|sender| &sender.peers).any(Peer::is_steered);
        if !steers_any && !findings.is_empty() {
            bail!("nothing can be steered, so nothing was changed:\n{}", reasons(&findings));
        }
        let summary = self.summary(&senders, &probed, start.elapsed());
        if !self.dry_run {
            pins.steer(&common.root, senders.clone())?;
        }
        let window = Window {
            probed: probed.iter().flat_map(|probed| &probed.paths).collect(),
            ..Window::default()
        };
        findings.extend(roce_diagnose::findings(&window, &policy));
        common.print(|out| {
            out.routes(&senders)?;
            out.findings(&findings)?;
            Ok(summary.iter().try_for_each(|line| out.say(line))?)
        })?;
        Ok(common.noted(&findings))
    }

    fn work(
        &self,
        root: &Root,
        policy: &Policy,
        peers: &[SocketAddr],
        covered: Option<&[String]>,
    ) -> Result<Work> {
        let host = read_settings(root, &policy.host.exclude, Configfs::AsFound);
        let from = BTreeSet::from_iter(self.from.iter().map(IpAddr::to_canonical));
        let mut rails: Vec<Rail> =
            from.iter().map(|it| Rail::at(&host, *it)).collect::<Result<_>>()?;
        if rails.is_empty() {
            rails = Rail::all(&host);
        }
        ensure!(
            !rails.is_empty(),
            "this host has no RoCE v2 address to steer from: see `rocemark check host`"
        );
        let mut work = Work::default();
        let mut routed = BTreeSet::new();
        for rail in rails {
            let mut own = peers.to_vec();
            own.retain(|peer| {
                peer.is_ipv4() == rail.address.is_ipv4()
                    && (peer.ip() == rail.address || rail.has_route(peer.ip()))
            });
            routed.extend(own.iter().map(SocketAddr::ip));
            match steering_findings::of_port(root, &rail.port, covered) {
                _ if own.is_empty() => {}
                Some(refusal) if work.refused.contains(&refusal) => {}
                Some(refusal) => work.refused.push(refusal),
                None => work.rails.push((rail, own)),
            }
        }
        work.unrouted =
            peers.iter().map(SocketAddr::ip).filter(|peer| !routed.contains(peer)).collect();
        let pairs: usize = work.rails.iter().map(|(_, peers)| peers.len()).sum();
        ensure!(
            pairs <= Table::MAX_PEERS,
            "this node's ports have {pairs} peers together, and the limit is {}: name fewer, or \
             give each port its own rail's with --from",
            Table::MAX_PEERS
        );
        Ok(work)
    }

    fn summary(&self, senders: &[Sender], probed: &[Probed], took: Duration) -> Vec<String> {
        let those = |is_so: &dyn Fn(&Sender, &Peer) -> bool| {
            let peers = senders.iter().flat_map(|own| own.peers.iter().filter(|it| is_so(own, it)));
            BTreeSet::from_iter(peers.map(|peer| peer.address)).len()
        };
        let steered = those(&|_, peer| peer.is_steered());
        let near = those(&|own, peer| {
            peer.routes == Err(Unsteered::SameLeaf) && peer.address != own.address
        });
        let unprobed = those(&|_, peer| peer.has_unprobed_routes());
        let verb = if self.dry_run { "would take" } else { "take" };
        let mut lines = vec![match steered {
            0 => "No uplink lies on the way to any peer, so there is nothing to steer.".into(),
            _ => format!(
                "New queue pairs to {} {verb} the uplinks in this turn. Learning took {}.",
                count(steered, "peer"),
                text::duration(took)
            ),
        }];
        if steered > 0 && near > 0 {
            lines.push(format!("On the own leaf, with nothing to steer: {}.", count(near, "peer")));
        }
        if unprobed > 0 {
            let obstacles = BTreeSet::from_iter(probed.iter().flat_map(|it| &it.obstacles));
            let why = if obstacles.is_empty() {
                "no probe took them".into()
            } else {
                some_of(obstacles, 3)
            };
            lines.push(format!(
                "Routes to {} were not probed, so a faulty one is not avoided: {why}.",
                count(unprobed, "peer")
            ));
        }
        if self.dry_run {
            lines.push("Nothing was changed.".into());
        }
        lines
    }
}

fn reasons(findings: &[Finding]) -> String {
    let line = |Finding { subject, cause, fix, .. }: &Finding| {
        let fix = fix.as_ref().map(|fix| format!(". Fix: {fix}")).unwrap_or_default();
        format!("  {subject}: {}{fix}", cause.as_deref().unwrap_or_default())
    };
    Vec::from_iter(findings.iter().map(line)).join("\n")
}

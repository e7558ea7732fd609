use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use roce_formats::input;
use roce_linux::host::{Configfs, read_settings};
use roce_linux::signals::{Stop, runtime};
use roce_model::Window;
use roce_model::host::Snapshot;
use roce_model::policy::{Dscp, Policy};
use roce_model::text::printable;

use super::Common;
use super::arguments::duration;
use super::probe_self::ProbeSelf;
use crate::sources::probe::message::Card;
use crate::sources::probe::{DEFAULT_PORT, Plan, Probers, Responders, peer_list};

const MAX_LIST_BYTES: usize = 1 << 20;
pub(super) const MAX_PEERS: usize = 4096;
/// For the agent.
const MAX_STANDING_PEERS: usize = 64;
const STANDING_ROUNDS: u16 = 4;

/// Send marked RoCE packets over every path to some peers, and see how they arrive
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(
    after_help = "Each peer must run `rocemark probe serve`. It exits with 1 if a path fails.

Examples:
  sudo rocemark probe self
  rocemark probe serve --listen 10.1.0.2
  rocemark probe 10.1.0.2
  rocemark probe peers.txt --from 10.1.0.7 --format json > paths.json"
)]
pub struct Probe {
    #[command(subcommand)]
    role: Option<Role>,
    /// A RoCE port's address or name, with :PORT if it is not 14791; a range; or a file that lists them
    #[arg(value_name = "PEER", required = true)]
    peers: Vec<String>,
    /// Probe from the RoCE port with this address; may be repeated [default: every port]
    #[arg(long, value_name = "ADDR", value_delimiter = ',')]
    from: Vec<IpAddr>,
    /// Probe this class; may be repeated [default: the policy's, for data and for CNPs]
    #[arg(long, value_delimiter = ',')]
    dscp: Vec<Dscp>,
    /// How many source ports to try; above 64 only between mlx5 ports
    #[arg(long, value_name = "N", default_value_t = Plan::PATHS, value_parser = clap::value_parser!(u16).range(1..=i64::from(Card::MAX_PATHS)))]
    paths: u16,
    /// How many probes of each class and size to send on each
    #[arg(long, value_name = "N", default_value_t = Plan::ROUNDS, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
}

#[derive(clap::Subcommand)]
enum Role {
    #[command(name = "self")]
    SelfTest(ProbeSelf),
    /// Answer probes
    #[command(after_help = "Example:\n  rocemark probe serve --listen 10.1.0.2,10.2.0.2")]
    Serve {
        /// A RoCE port's address, with :PORT if it is not 14791; may be repeated
        #[arg(long, value_name = "ADDR", required = true, value_delimiter = ',', value_parser = address)]
        listen: Vec<SocketAddr>,
        /// Stop after this long [default: at SIGINT or SIGTERM]
        #[arg(long, value_name = "TIME", value_parser = duration)]
        duration: Option<Duration>,
    },
}

/// The options of `run`.
#[derive(clap::Args)]
#[command(next_help_heading = "Probing")]
pub struct AgentProbing {
    /// Answer probes on this RoCE address; may be repeated
    #[arg(long, value_name = "ADDR", value_delimiter = ',', value_parser = address)]
    probe_listen: Vec<SocketAddr>,
    /// Keep probing this peer, or those that this file lists; may be repeated
    #[arg(long, value_name = "PEER")]
    probe: Vec<String>,
    /// Probe from the RoCE port with this address [default: every port]
    #[arg(long, value_name = "ADDR", value_delimiter = ',', requires = "probe")]
    probe_from: Vec<IpAddr>,
    /// The pause between two rounds of probing
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    pub probe_interval: Duration,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let bare = |_| text.parse().map(|address: IpAddr| SocketAddr::new(address, DEFAULT_PORT));
    text.parse()
        .or_else(bare)
        .map_err(|_| "give an IP address, as 10.1.0.2 or [fd00::2]:14791".into())
}

fn resolve(word: &str) -> Result<Vec<SocketAddr>> {
    if let Ok(address) = address(word) {
        return Ok(vec![address]);
    }
    let found = if word.contains(':') {
        word.to_socket_addrs()
    } else {
        (word, DEFAULT_PORT).to_socket_addrs()
    };
    let name = printable(&word[..word.floor_char_boundary(80)]);
    Ok(found
        .with_context(|| {
            format!("{name} is no address, file or known name: give a RoCE port's address")
        })?
        .collect())
}

pub(super) fn peers(given: &[String], most: usize) -> Result<Vec<SocketAddr>> {
    let mut peers = Vec::new();
    for word in given.iter().flat_map(|words| peer_list::arguments(words)) {
        let is_file = address(word).is_err() && (word == "-" || Path::new(word).exists());
        let list =
            if is_file { input::read(Path::new(word), MAX_LIST_BYTES)? } else { word.into() };
        for word in peer_list::words(&list) {
            for name in peer_list::names(word, most)? {
                peers.extend(resolve(peer_list::without_prefix(&name)?)?);
                ensure!(peers.len() <= most, peer_list::too_many(most));
            }
        }
    }
    peers.iter_mut().for_each(|peer| peer.set_ip(peer.ip().to_canonical()));
    peers.sort_unstable();
    peers.dedup();
    ensure!(!peers.is_empty(), "the list has no peer in it");
    Ok(peers)
}

fn host(common: &Common, policy: &Policy) -> Result<Snapshot> {
    Ok(read_settings(&common.root()?, &policy.host.exclude, Configfs::AsFound))
}

impl Probe {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        match self.role {
            Some(Role::SelfTest(test)) => return test.run(common),
            Some(Role::Serve { listen, duration }) => return serve(common, &listen, duration),
            // After an option, the word is no longer taken for a subcommand.
            None => ensure!(
                self.peers != ["self"],
                "put the options after `probe self`; for a peer of that name, give its address"
            ),
        }
        let policy = common.policy()?;
        let plan = Plan::new(&policy, &self.dscp, self.paths, self.rounds)?;
        let peers = peers(&self.peers, MAX_PEERS)?;
        let paths =
            Probers::open(common.root()?, &host(common, &policy)?, &self.from, &peers, plan)?
                .probe();
        let window = Window { probed: paths.iter().collect(), ..Window::default() };
        let findings = roce_diagnose::findings(&window, &policy);
        common.print(|out| {
            out.paths(&paths)?;
            out.findings(&findings)?;
            out.untested_paths(&paths)?;
            let sound = if findings.is_empty() { "Every probe arrived as it was sent, both ways. " } else { "" };
            Ok(out.say(&format!("{sound}A probe cannot prove that its queue is lossless: for that see `rocemark check switch`."))?)
        })?;
        Ok(common.judged(&findings))
    }
}

fn serve(common: &Common, listen: &[SocketAddr], duration: Option<Duration>) -> Result<ExitCode> {
    const LOOK: Duration = Duration::from_millis(200);
    let runtime = runtime()?;
    let mut stop = Stop::new(&runtime)?;
    let outages = Responders::listen(&host(common, &common.load_policy()?)?, listen)?
        .serve(&common.root()?)?;
    let start = std::time::Instant::now();
    while duration.is_none_or(|duration| start.elapsed() < duration) && stop.sleep(&runtime, LOOK) {
        if let Ok((_, Some(error))) = outages.try_recv() {
            return Err(error);
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl AgentProbing {
    pub fn is_wanted(&self) -> bool {
        !self.probe.is_empty() || !self.probe_listen.is_empty()
    }

    /// Opens the devices, if any probing is asked for.
    pub fn open(
        &self,
        common: &Common,
        policy: &Policy,
    ) -> Result<Option<(Option<Probers>, Responders)>> {
        if !self.is_wanted() {
            return Ok(None);
        }
        let host = host(common, policy)?;
        let mut probers = None;
        if !self.probe.is_empty() {
            let plan = Plan::new(policy, &[], Plan::PATHS, STANDING_ROUNDS)?;
            probers = Some(Probers::open(
                common.root()?,
                &host,
                &self.probe_from,
                &peers(&self.probe, MAX_STANDING_PEERS)?,
                plan,
            )?);
        }
        Ok(Some((probers, Responders::listen(&host, &self.probe_listen)?)))
    }
}

mod options;
mod start;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use roce_formats::history::LEAST_BYTES;
use roce_linux::signals::runtime;

use super::Common;
use super::arguments::{
    Attaching, Choosing, EPISODE_HOLD, Excluding, QueuePairs, duration, link_speed, socket_address,
};

/// Attach, stream flows and episodes, and detach on exit; without -i, watch the RDMA ports
#[derive(clap::Args)]
// The unit and the chart give --history, and a site's own options come after theirs.
#[command(args_override_self = true)]
#[command(group = clap::ArgGroup::new("copies").args(["mirror", "capture"]))]
#[command(after_help = "SIGHUP reads the policy again, and puts back any hook that was removed.

Examples:
  sudo rocemark run -i ens1f0 --duration 10s
  sudo rocemark run -i 'ens*' --mode rewrite --listen 9479 --quiet
  sudo rocemark run --rdma --mode rewrite --pin-dir /sys/fs/bpf/rocemark
  sudo rocemark run --capture mlx5_0 --duration 10s
  ssh gpu17 sudo tcpdump -i mlx5_0 -s 256 -U -w - | rocemark run --capture -
  sudo rocemark run -i ens2 --mirror --problems --format json
  sudo rocemark run -i ens2 --mirror --hook xdp --consume
  sudo rocemark run --quiet --on-episode /etc/rocemark/page.sh
  rocemark run --sflow 0.0.0.0:6343")]
pub struct Run {
    #[command(flatten)]
    attaching: Attaching,
    /// Time between reports
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = duration)]
    interval: Duration,
    /// Stop after this long [default: at SIGINT or SIGTERM]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// Serve /metrics and /healthz; a bare port is on loopback
    #[arg(long, value_name = "ADDR", value_parser = socket_address)]
    listen: Option<SocketAddr>,
    /// How many flows get series of their own
    #[arg(
        long,
        value_name = "N",
        default_value_t = 10,
        value_parser = clap::value_parser!(u16).range(..=1000)
    )]
    metrics_flows: u16,
    /// How many partitions or namespaces get series of their own
    #[arg(
        long,
        value_name = "N",
        default_value_t = 0,
        value_parser = clap::value_parser!(u16).range(..=1000)
    )]
    metrics_tenants: u16,
    /// The interfaces receive a switch's mirror (SPAN, ERSPAN, GRE): be promiscuous, and only observe
    #[arg(long)]
    mirror: bool,
    /// With --mirror --hook xdp: discard RoCE, and mirrored TCP, once counted. Not for a port that
    /// carries Soft-RoCE of its own
    #[arg(long)]
    consume: bool,
    /// The mirrored or captured link's speed in Gb/s, which pause times depend on [default: the interface's]
    #[arg(long, value_name = "GBPS", value_parser = link_speed, requires = "copies")]
    link_speed: Option<u64>,
    /// Count the packets of this RDMA device or interface through tcpdump; - reads a capture stream
    #[arg(long, value_name = "DEVICE", conflicts_with = "sflow", allow_hyphen_values = true)]
    capture: Option<String>,
    /// Receive sFlow 5; a bare port is on loopback
    #[arg(long, value_name = "ADDR", value_parser = socket_address)]
    sflow: Option<SocketAddr>,
    /// Adopt or make pinned state there, and leave it attached on exit
    #[arg(long, value_name = "DIR", conflicts_with = "mirror")]
    pin_dir: Option<PathBuf>,
    /// Take over changes to the policy file as they happen
    #[arg(long)]
    watch_policy: bool,
    /// Be a plugin of containerd or CRI-O: learn pods' labels, and set their libraries' variables
    /// [default: /var/run/nri/nri.sock]
    #[arg(long, value_name = "SOCKET", require_equals = true)]
    nri: Option<Option<PathBuf>>,
    /// How often to check the table of `rocemark steer`, which is learnt again if routes have changed
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    steer_interval: Duration,
    /// How long trouble must be gone before its episode ends
    #[arg(long, value_name = "TIME", default_value = EPISODE_HOLD, value_parser = duration)]
    episode_hold: Duration,
    /// Run this when an episode starts or ends, with the record on its standard input
    #[arg(long, value_name = "PROGRAM")]
    on_episode: Option<PathBuf>,
    /// Kill that program after this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    on_episode_timeout: Duration,
    /// Record counts, queue pairs, episodes and settings there, for `nic --since` and `qps --since`
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    /// The most that the history may take, in MiB; or with a unit, such as 2G
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = size)]
    history_size: u64,
    /// Print no flows, ports or queue pairs, as a service would
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    excluding: Excluding,
    #[command(flatten)]
    choosing: Choosing,
    #[command(flatten)]
    queue_pairs: QueuePairs,
    #[command(flatten)]
    probing: super::probe::AgentProbing,
}

fn size(text: &str) -> Result<u64, String> {
    let text = text.to_lowercase();
    let text = text.trim_end_matches('b').trim_end_matches('i');
    let (number, unit) = match text.strip_suffix('g') {
        Some(number) => (number, 1 << 30),
        None => (text.trim_end_matches('m'), 1 << 20),
    };
    let bytes = number.trim().parse::<u64>().ok().and_then(|number| number.checked_mul(unit));
    let sensible = bytes.filter(|bytes| (LEAST_BYTES..=1 << 40).contains(bytes));
    sensible.ok_or(format!("give a size from {}M to 1024G", LEAST_BYTES >> 20))
}

impl Run {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        roce_linux::memory::give_back_large_blocks();
        let runtime = runtime()?;
        let _inside = runtime.enter();
        let session = self.start(common, &runtime)?;
        let findings = runtime.block_on(session.run())?;
        Ok(common.noted(&findings))
    }
}

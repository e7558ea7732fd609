//! Reads the logs of NCCL, UCX, PyTorch's watchdog and the kernel.

mod lines;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use anyhow::{Result, ensure};
use regex::Captures;
use roce_model::timeline::{Builder, Event, JobError, JobLogs, JobProcess, Role};

use self::lines::LINES;

/// Errors and processes, of all logs together.
const MAX_RECORDS: usize = 300_000;
/// A host has far fewer RDMA ports.
const MAX_GIDS: usize = 256;
const MAX_LINE_BYTES: usize = 4096;
/// One of these is in every line that matters.
const WORDS: [&str; 8] = [
    "Got completion",
    "completion with error",
    "NCCL INFO",
    "NCCL WARN",
    "(synd 0x",
    "Watchdog caught",
    "gid=",
    " kernel: ",
];
/// `NCCL_IB_TIMEOUT` by default, before NCCL 2.23 and from it on; and `NCCL_IB_RETRY_CNT`.
const OLD_TIMEOUT: i32 = 18;
const NEW_TIMEOUT: i32 = 20;
const RETRIES: f64 = 7.0;
/// UCX 1.22, `UCX_RC_TIMEOUT` in src/uct/ib/rc/base/rc_iface.c.
const UCX_TIMEOUT: f64 = 1.0;
const RETRY_EXCEEDED: u8 = 12;

pub fn is_log(text: &str) -> bool {
    WORDS.iter().any(|word| text.contains(word))
}

/// What one process has logged about itself.
#[derive(Default)]
struct LoggedProcess {
    process: JobProcess,
    /// Its RDMA ports, by NCCL's numbers.
    devices: BTreeMap<u32, String>,
    timeout: Option<i32>,
    retries: Option<f64>,
    /// The first reason that it gave for not using RDMA.
    no_rdma: Option<Arc<str>>,
}

struct Log<'a> {
    name: Arc<str>,
    builder: &'a mut Builder,
    processes: BTreeMap<(String, u32), LoggedProcess>,
    /// With the process that logged each.
    errors: Vec<(Option<(String, u32)>, JobError)>,
    /// The minor version of NCCL 2.
    version: Option<u32>,
}

pub fn read(name: &str, text: &str, builder: &mut Builder) -> Result<()> {
    let mut log = Log {
        name: name.into(),
        builder,
        processes: BTreeMap::new(),
        errors: Vec::new(),
        version: None,
    };
    for (number, line) in (1..).zip(text.lines()) {
        let line = &line[..line.floor_char_boundary(MAX_LINE_BYTES)];
        log.version = log.version.or_else(|| field(&LINES.version.captures(line)?, "minor"));
        if is_log(line) {
            log.line(number, line);
        }
        let JobLogs { errors, processes, .. } = &log.builder.job;
        ensure!(
            errors.len() + processes.len() + log.errors.len() + log.processes.len() <= MAX_RECORDS,
            "the logs have more than the limit of {MAX_RECORDS} errors and processes: give their first parts"
        );
    }
    log.finish()
}

fn field<T: std::str::FromStr>(found: &Captures<'_>, name: &str) -> Option<T> {
    found.name(name)?.as_str().parse().ok()
}

/// One that can tell hosts apart.
fn gid(found: Option<Captures<'_>>, name: &str) -> Option<IpAddr> {
    let address = field::<IpAddr>(&found?, name)?.to_canonical();
    let is_local = matches!(address, IpAddr::V6(address) if address.is_unicast_link_local());
    (!address.is_unspecified() && !is_local).then_some(address)
}

impl Log<'_> {
    fn line(&mut self, number: usize, line: &str) {
        let writer = LINES.nccl.captures(line).or_else(|| LINES.ucx.captures(line));
        let key = writer
            .and_then(|found| field::<String>(&found, "host").zip(field::<u32>(&found, "pid")));
        if let Some(key) = &key {
            self.about_process(key, line);
        }
        if let Some(found) = LINES.ucx_peer.captures(line)
            && let Some((_, last)) = self
                .errors
                .last_mut()
                .filter(|(_, last)| last.remote_gid.is_none() && number - last.origin.1 <= 2)
        {
            last.remote_gid = gid(Some(found), "gid");
        }
        let Some(mut error) = self.error(number, line) else { return };
        error.time = lines::time_in(line);
        error.node = error.node.or(key.as_ref().map(|(host, _)| host.clone()));
        error.local_gid = gid(LINES.local_gid.captures(line), "gid");
        error.remote_gid =
            gid(LINES.remote_gid.captures(line).or(LINES.ucx_peer.captures(line)), "gid");
        error.device = LINES.device.captures(line).and_then(|found| field(&found, "device"));
        self.errors.push((key, error));
    }

    fn error(&self, number: usize, line: &str) -> Option<JobError> {
        let new = |event| JobError::new(event, Arc::clone(&self.name), number);
        if let Some(found) = LINES.completion.captures(line) {
            return Some(JobError {
                setup_peer: field(&found, "peer"),
                ..new(Event::Completion(field(&found, "status")?))
            });
        }
        if let Some(found) = LINES.syndrome.captures(line) {
            let status =
                lines::status_of_syndrome(u8::from_str_radix(&found["syndrome"], 16).ok()?);
            let waited = if status == RETRY_EXCEEDED { UCX_TIMEOUT * (RETRIES + 1.0) } else { 0.0 };
            return Some(JobError { waited, ..new(Event::Completion(status)) });
        }
        if let Some(found) = LINES.watchdog.captures(line) {
            let event = Event::Watchdog {
                sequence: field(&found, "sequence")?,
                operation: field(&found, "operation")?,
            };
            // The rank in the message is that within its process group.
            let rank = LINES
                .torch_rank
                .captures(line)
                .and_then(|prefix| field(&prefix, "rank"))
                .or(field(&found, "rank"));
            return Some(JobError {
                rank,
                waited: field::<f64>(&found, "timeout").unwrap_or(0.0) / 1e3,
                ..new(event)
            });
        }
        if let Some(found) = LINES.link_down.captures(line) {
            return Some(JobError { node: field(&found, "host"), ..new(Event::PortDown) });
        }
        if LINES.ucx_timeout.is_match(line) {
            let waited = UCX_TIMEOUT * (RETRIES + 1.0);
            return Some(JobError { waited, ..new(Event::Completion(RETRY_EXCEEDED)) });
        }
        // NCCL tells of each try at INFO, and of the last at WARN.
        if line.contains(", retrying ") {
            return None;
        }
        if let Some(found) = LINES.connect.captures(line) {
            return Some(new(Event::ConnectFailed(found["why"].into())));
        }
        if LINES.port_error.is_match(line) {
            return Some(new(Event::PortDown));
        }
        if let Some(found) = LINES.fatal.captures(line) {
            return Some(new(Event::Fatal(found["what"].trim().into())));
        }
        line.trim_end()
            .ends_with("NCCL INFO Using network Socket")
            .then(|| new(Event::Sockets(None)))
    }

    fn about_process(&mut self, key: &(String, u32), line: &str) {
        let known = self.processes.entry(key.clone()).or_default();
        if let Some(found) = LINES.rank.captures(line)
            && let Some((rank, size)) = field(&found, "rank").zip(field(&found, "size"))
            && known.process.rank.is_none_or(|(_, largest)| size > largest)
        {
            known.process.rank = Some((rank, size));
        }
        if known.no_rdma.is_none()
            && let Some(found) = LINES.no_rdma.captures(line)
        {
            known.no_rdma = Some(found["why"].trim().into());
        }
        if let Some(found) = LINES.setting.captures(line) {
            match &found["name"] {
                "TIMEOUT" => known.timeout = field(&found, "value"),
                _ => known.retries = field(&found, "value"),
            }
        }
        for found in LINES.listed_device.captures_iter(line) {
            known.devices.extend(
                field(&found, "number")
                    .map(|number| (number, format!("{}/{}", &found["device"], &found["port"]))),
            );
        }
        if let Some(address) =
            LINES.socket.captures(line).and_then(|found| field(&found, "address"))
        {
            self.builder.job.setup_addresses.push((address, key.0.clone()));
        }
        if let Some(found) = LINES.queue_pair.captures(line)
            && let Some(address) = gid_of_halves(&found)
            && known.process.gids.len() < MAX_GIDS
            && !known.process.gids.contains(&address)
        {
            known.process.gids.push(address);
            let port = field(&found, "number").and_then(|number| known.devices.get(&number));
            self.builder.hint_address(&key.0, port.map_or("", String::as_str), address);
        }
    }

    fn finish(mut self) -> Result<()> {
        for (key, mut error) in self.errors {
            if let Some(node) = &error.node {
                let name =
                    error.device.as_ref().map(|device| format!("{device}/1")).unwrap_or_default();
                let port = self.builder.port(node, "")?;
                self.builder.role(port, Role::Host);
                if let Some(gid) = error.local_gid {
                    self.builder.hint_address(node, &name, gid);
                }
            }
            if let Some(known) = key.and_then(|key| self.processes.get_mut(&key)) {
                error.rank = error.rank.or(known.process.rank.map(|(rank, _)| rank));
                if let Event::Sockets(why) = &mut error.event {
                    why.clone_from(&known.no_rdma);
                }
                let gids = &mut known.process.gids;
                gids.extend(
                    error.local_gid.filter(|it| gids.len() < MAX_GIDS && !gids.contains(it)),
                );
                if error.event == Event::Completion(RETRY_EXCEEDED) && error.waited == 0.0 {
                    let default = if self.version.is_some_and(|minor| minor < 23) {
                        OLD_TIMEOUT
                    } else {
                        NEW_TIMEOUT
                    };
                    let one_try = 4.096e-6 * 2f64.powi(known.timeout.unwrap_or(default).min(31));
                    error.waited = one_try * (known.retries.unwrap_or(RETRIES).min(RETRIES) + 1.0);
                }
            }
            self.builder.job.errors.push(error);
        }
        for ((node, pid), known) in self.processes {
            let port = self.builder.port(&node, "")?;
            self.builder.role(port, Role::Host);
            self.builder.job.processes.push(JobProcess { node, pid, ..known.process });
        }
        Ok(())
    }
}

/// NCCL prints each half of a GID as a number in the host's byte order.
fn gid_of_halves(found: &Captures<'_>) -> Option<IpAddr> {
    let half = |name| u64::from_str_radix(&found[name], 16).ok().map(u64::swap_bytes);
    let address =
        Ipv6Addr::from(u128::from(half("prefix")?) << 64 | u128::from(half("interface")?));
    (!address.is_unspecified() && !address.is_unicast_link_local()).then(|| address.to_canonical())
}

//! The real Prometheus and VictoriaMetrics, filled with a cluster's series. Use them in a [`Lab`].

use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::UNIX_EPOCH;

use super::cluster::Cluster;
use super::command::get;
use super::*;

pub const ADDRESS: &str = "127.0.0.1:9090";
/// A sample each minute, for this many minutes.
const MINUTES: u64 = 6;

pub struct Store {
    /// The options of `why` that ask for the time that it holds.
    pub span: String,
    server: Running,
    _dir: Dir,
}

/// The middle of one of Prometheus's blocks of two hours.
pub fn recent_time() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs() / 7200 * 7200 - 3600
}

/// Writes every sample as a line, and returns the options for their time.
fn write_samples(cluster: &Cluster, path: &str, unit: u64) -> String {
    let end = recent_time();
    let mut out = BufWriter::new(File::create(path).unwrap());
    cluster.series(|name, labels, first, growth| {
        for seconds in (0..=MINUTES).map(|minute| 60 * minute) {
            let time = (end - 60 * MINUTES + seconds) * unit;
            writeln!(out, "{name}{{{labels}}} {} {time}", first + growth * seconds as f64).unwrap();
        }
    });
    writeln!(out, "# EOF").unwrap();
    let [since, until] =
        [end - 60 * MINUTES, end].map(|time| jiff::Timestamp::from_second(time as i64).unwrap());
    format!("--since {since} --until {until}")
}

/// In seconds, a sum of fields of proc_pid_stat(5).
pub fn seconds_in_stat(pid: u32, fields: &str) -> f64 {
    let ticks = sh(&format!("awk '{{ print {fields} }}' /proc/{pid}/stat"));
    ticks.trim().parse::<f64>().unwrap() / rustix::param::clock_ticks_per_second() as f64
}

impl Store {
    pub fn processor_seconds(&self) -> f64 {
        seconds_in_stat(self.server.pid(), "$14 + $15")
    }

    pub fn prometheus(cluster: &Cluster, options: &str) -> Self {
        let dir = Dir::new();
        let span = write_samples(cluster, &dir.path("samples"), 1);
        Self::serving_samples(dir, span, options)
    }

    /// Prometheus with the OpenMetrics of the file `samples` in `dir`.
    pub fn serving_samples(dir: Dir, span: String, options: &str) -> Self {
        let (samples, data) = (dir.path("samples"), dir.path("data"));
        sh(&format!("promtool tsdb create-blocks-from openmetrics {samples} {data}"));
        let config = dir.write("config.yml", "{}");
        let server = Running::start(&mut tool(&format!(
            "prometheus --config.file={config} --storage.tsdb.path={data} --web.listen-address={ADDRESS} {options}"
        )));
        server.wait_for_log("Server is ready", 1);
        Self { span, server, _dir: dir }
    }

    pub fn victoria_metrics(cluster: &Cluster) -> Self {
        let dir = Dir::new();
        let samples = dir.path("samples");
        let span = write_samples(cluster, &samples, 1000);
        Self::victoria_metrics_serving(dir, span)
    }

    /// The same with the file `samples` in `dir`, whose times are in milliseconds.
    pub fn victoria_metrics_serving(dir: Dir, span: String) -> Self {
        let samples = dir.path("samples");
        let start = || {
            let options = "-search.maxUniqueTimeseries=1000000 -search.maxQueryDuration=10m";
            let server = Running::start(&mut tool(&format!(
                "victoria-metrics -storageDataPath={} -httpListenAddr={ADDRESS} {options}",
                dir.path("data")
            )));
            wait_for("VictoriaMetrics", || get(ADDRESS, "/health"));
            server
        };
        let server = start();
        sh(&format!("curl -sSf -X POST -T {samples} http://{ADDRESS}/api/v1/import/prometheus"));
        // Then all that it was given is on disk, and can be searched.
        server.signal(rustix::process::Signal::TERM);
        server.wait();
        Self { span, server: start(), _dir: dir }
    }
}

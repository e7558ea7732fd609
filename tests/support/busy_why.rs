//! Minutes of counters from busy clusters, changed in ways that must not change the verdict, and
//! how `why`'s answer is scored against their truth.

use std::path::Path;

use super::*;

const START: f64 = 1_790_000_000.0;
const MARKS_AND_PAUSES: [&str; 8] = [
    "rx_pause",
    "tx_pause",
    "rx_pause_us",
    "tx_pause_us",
    "ce_received",
    "cnp_sent",
    "cnp_handled",
    "ecn_marked",
];

#[derive(Clone)]
pub struct BusyCluster {
    pub name: String,
    pub truth: Value,
    links: String,
    header: Vec<String>,
    rows: Vec<Vec<String>>,
    /// Whether the switches' rows have been left out.
    is_of_hosts: bool,
}

/// What `why` said.
pub struct Said {
    pub verdict: String,
    pub causes: Vec<Value>,
    pub records: Records,
    /// Under `--fail-on warn`.
    pub has_failed: bool,
}

impl BusyCluster {
    pub fn named(name: &str) -> Self {
        Self::read(&project("tests/data/busy").join(name)).unwrap()
    }

    pub fn all_in(folder: &Path) -> Vec<Self> {
        files_in(folder).iter().filter_map(|path| Self::read(path.as_ref())).collect()
    }

    fn read(folder: &Path) -> Option<Self> {
        let truth =
            serde_json::from_slice(&std::fs::read(folder.join("truth.json")).ok()?).unwrap();
        let table = sh(&format!("zstd -dc {}", folder.join("counters.csv.zst").display()));
        let mut rows = table.lines().map(|line| line.split(',').map(String::from).collect());
        Some(Self {
            name: folder.file_name()?.to_str()?.into(),
            truth,
            links: std::fs::read_to_string(folder.join("links.csv")).unwrap(),
            header: rows.next()?,
            rows: rows.collect(),
            is_of_hosts: false,
        })
    }

    pub fn hosts_alone(mut self) -> Self {
        let marks = self.header.iter().position(|column| column == "ce_received").unwrap();
        self.rows.retain(|row| !row[marks].is_empty());
        Self { is_of_hosts: true, ..self }
    }

    /// Gives each known cell of the `columns` that are picked a new value, from its row's node, its
    /// seconds since the start, and its old value.
    pub fn changed(
        mut self,
        is_picked: impl Fn(&str) -> bool,
        new: impl Fn(&str, f64, f64) -> Option<f64>,
    ) -> Self {
        let picked: Vec<usize> =
            (3..self.header.len()).filter(|&at| is_picked(&self.header[at])).collect();
        for row in &mut self.rows {
            let time = row[0].parse::<f64>().unwrap() - START;
            for &at in &picked {
                let value = row[at].parse().ok().and_then(|old| new(&row[1], time, old));
                row[at] = value.map_or(String::new(), |value| format!("{value:.0}"));
            }
        }
        self
    }

    pub fn marking_and_pausing(self, times: f64) -> Self {
        self.changed(|column| MARKS_AND_PAUSES.contains(&column), |_, _, old| Some(times * old))
    }

    /// The same work, in so many `times` the time.
    pub fn with_more_idle_time(mut self, times: f64) -> Self {
        for row in &mut self.rows {
            row[0] = format!("{:.3}", START + times * (row[0].parse::<f64>().unwrap() - START));
        }
        self
    }

    /// Links of so many `times` the speed move as many times the packets in each second.
    pub fn at_speed(self, times: f64) -> Self {
        let stays = |column: &str| {
            column.ends_with("_us") || ["link_downs", "crc_errors"].contains(&column)
        };
        self.changed(|column| !stays(column), |_, _, old| Some(times * old))
    }

    pub fn with_only_pause_frames(self) -> Self {
        self.changed(
            |column| column.ends_with("_us") || column == "queue_peak_bytes",
            |_, _, _| None,
        )
    }

    /// Keeps every so many readings.
    pub fn read_less_often(mut self, every: usize) -> Self {
        let mut readings = std::collections::HashMap::new();
        self.rows.retain(|row| {
            let count = readings.entry((row[1].clone(), row[2].clone())).or_insert(0);
            *count += 1;
            (*count - 1) % every == 0
        });
        self
    }

    pub fn without(mut self, node: &str) -> Self {
        self.rows.retain(|row| row[1] != node);
        self
    }

    pub fn renamed(mut self, old: &str, new: &str) -> Self {
        self.links = self.links.replace(old, new);
        self.truth = self.truth.to_string().replace(old, new).parse().unwrap();
        self.rows
            .iter_mut()
            .flatten()
            .filter(|cell| *cell == old)
            .for_each(|cell| *cell = new.into());
        self
    }

    /// Adds the nodes of `other`, under other names and addresses.
    pub fn beside(mut self, other: &Self) -> Self {
        for link in other.links.lines().skip(1) {
            let [node, port, peer, peer_port, address] = link.split(',').collect::<Vec<_>>()[..]
            else {
                panic!("{link}")
            };
            let address = address.replacen("10.", "11.", 1);
            self.links += &format!("{node}b,{port},{peer}b,{peer_port},{address}\n");
        }
        let place = |column: &String| other.header.iter().position(|own| own == column);
        let places: Vec<Option<usize>> = self.header.iter().map(place).collect();
        let other = if self.is_of_hosts { other.clone().hosts_alone() } else { other.clone() };
        for row in &other.rows {
            let mut row: Vec<String> =
                places.iter().map(|at| at.map_or(String::new(), |at| row[at].clone())).collect();
            row[1].push('b');
            self.rows.push(row);
        }
        self
    }

    pub fn write(&self) -> Dir {
        let dir = Dir::new();
        let lines = [&self.header].into_iter().chain(&self.rows).map(|row| row.join(",") + "\n");
        dir.write("counters.csv", lines.collect::<String>());
        dir.write("links.csv", &self.links);
        dir
    }

    pub fn ask(&self, options: &str) -> Said {
        let dir = self.write();
        Said::of(&format!("{} {options}", dir.path("")))
    }

    pub fn planted(&self) -> &[Value] {
        self.truth["causes"].as_array().unwrap()
    }

    /// Those that the rows in view can place.
    pub fn wanted(&self) -> Vec<&Value> {
        self.planted()
            .iter()
            .filter(|it| !self.is_of_hosts || it["hosts_can_place"] == true)
            .collect()
    }

    pub fn is_planted(&self, cause: &Value) -> bool {
        self.planted().iter().any(|planted| is_at(cause, planted))
    }

    /// Whether the planted causes come first, with at most two more after them.
    pub fn is_located_by(&self, causes: &[Value]) -> bool {
        let first = &causes[..causes.len().min(self.planted().len())];
        causes.len() <= self.planted().len() + 2
            && self.wanted().iter().all(|planted| first.iter().any(|cause| is_at(cause, planted)))
    }

    /// By how many readings the earliest planted cause that was found misses the fault's start.
    pub fn error_of_start(&self, causes: &[Value]) -> Option<f64> {
        let starts =
            causes.iter().filter(|it| self.is_planted(it)).filter_map(|it| it["start"].as_f64());
        let error = starts.reduce(f64::min)? - self.truth["fault_start"].as_f64()?;
        Some(error.abs() / self.truth["read_every"].as_f64()?)
    }

    /// The share of its throughput that the worst job lost, if it was slowed by more than a tenth.
    pub fn loss(&self) -> Option<f64> {
        self.truth["slowdown"].as_f64().filter(|it| *it > 1.1).map(|slowdown| 1.0 - 1.0 / slowdown)
    }

    /// By what share of that the impact is off. `None` if none is given.
    pub fn error_of_impact(&self, causes: &[Value]) -> Option<f64> {
        let shares = causes.iter().filter_map(|cause| cause["impact"]["share"].as_f64());
        Some((shares.reduce(f64::max)? / self.loss()? - 1.0).abs())
    }
}

impl Said {
    pub fn of(arguments: &str) -> Self {
        let ran = rocemark(&format!("why {arguments} --format json --fail-on warn"));
        assert!(matches!(ran.code, Some(0 | 1)), "{ran:?}");
        let has_failed = ran.code == Some(1);
        let records = ran.records();
        Self {
            verdict: records.one(json!({"type": "coverage"}))["verdict"].as_str().unwrap().into(),
            causes: records.all(json!({"type": "cause"})).into_iter().cloned().collect(),
            records,
            has_failed,
        }
    }
}

/// A fault of a link may be named from either end.
fn is_at(cause: &Value, planted: &Value) -> bool {
    let wanted = ["node", "port", "peer"].map(|field| &planted[field]);
    let fits = |fields: [&str; 3]| {
        wanted.iter().zip(fields).all(|(it, field)| it.is_null() || **it == cause[field])
    };
    let is_of_a_link =
        ["slow-link", "lossy-link", "link-down"].iter().any(|id| planted["id"] == *id);
    cause["id"] == planted["id"]
        && (fits(["node", "port", "peer"]) || is_of_a_link && fits(["peer", "peer_port", "node"]))
}

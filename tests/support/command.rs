//! Runs the real binary, and other programs.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{matches, wait_for, wait_until};

pub fn binary() -> String {
    std::env::var("ROCEMARK_BINARY").unwrap_or(env!("CARGO_BIN_EXE_rocemark").into())
}

pub fn search_path() -> String {
    let own = std::path::Path::new(&binary()).parent().unwrap().display().to_string();
    format!(
        "{own}:{}:{}:/usr/sbin:/sbin",
        std::env::var("ROCEMARK_TOOLS").unwrap_or("/usr/bin".into()),
        std::env::var("PATH").unwrap()
    )
}

pub fn has(program: &str) -> bool {
    search_path()
        .split(':')
        .any(|directory| std::path::Path::new(directory).join(program).is_file())
}

/// A command line without quoting: its words are split at spaces.
pub fn tool(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).env("PATH", search_path()).env_remove("COLUMNS").stdin(Stdio::null());
    command
}

pub fn rocemark(arguments: &str) -> Ran {
    Ran::of(&mut tool(&format!("rocemark {arguments}")))
}

/// Runs a script that must succeed, and returns its output.
#[track_caller]
pub fn sh(script: &str) -> String {
    Ran::of(tool("bash -ec").arg(script)).ok().out
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let Output { status, stdout, stderr } =
            command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self {
            code: status.code(),
            out: String::from_utf8_lossy(&stdout).into(),
            err: String::from_utf8_lossy(&stderr).into(),
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// Asserts exit status 2, with an error that has all of `words`.
    #[track_caller]
    pub fn refused(self, words: &[&str]) {
        let ran = self.exits(2);
        words
            .iter()
            .for_each(|word| assert!(ran.err.contains(word), "no {word:?} in: {}", ran.err));
    }

    pub fn records(&self) -> Records {
        Records(
            self.out
                .lines()
                .map(|line| {
                    serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"))
                })
                .collect(),
        )
    }
}

#[derive(Debug)]
pub struct Records(pub Vec<Value>);

impl Records {
    /// Those of a command that must succeed.
    #[track_caller]
    pub fn of(arguments: &str) -> Self {
        rocemark(&format!("{arguments} --format json")).ok().records()
    }

    pub fn all(&self, pattern: Value) -> Vec<&Value> {
        self.0.iter().filter(|record| matches(record, &pattern)).collect()
    }

    #[track_caller]
    pub fn one(&self, pattern: Value) -> &Value {
        match self.all(pattern.clone())[..] {
            [only] => only,
            ref found => panic!(
                "{} records match {pattern} in:\n{}",
                found.len(),
                self.0.iter().take(60).map(|record| format!("{record}\n")).collect::<String>()
            ),
        }
    }

    pub fn flows(&self) -> Vec<&Value> {
        self.all(json!({"type": "flow", "final": true}))
    }

    /// The one final flow record that matches.
    #[track_caller]
    pub fn flow(&self, mut pattern: Value) -> &Value {
        (pattern["type"], pattern["final"]) = (json!("flow"), json!(true));
        self.one(pattern)
    }

    /// The last record, after checking that it adds up and that the flows add up to it.
    #[track_caller]
    pub fn summary(&self) -> &Value {
        let summary = self.0.last().unwrap();
        let sum =
            |names: &[&str]| names.iter().map(|name| summary[name].as_u64().unwrap()).sum::<u64>();
        assert_eq!(
            sum(&["packets"]),
            sum(&["roce_packets", "tcp_packets", "other_packets", "malformed"]),
            "{summary}"
        );
        summary
    }

    /// Asserts that the final flow records and the untracked packets equal the totals.
    #[track_caller]
    pub fn balanced(self) -> Self {
        let number = |record: &Value, name: &str| record[name].as_u64().unwrap();
        let (summary, in_flows) =
            (self.summary(), self.flows().iter().map(|flow| number(flow, "packets")).sum::<u64>());
        assert_eq!(
            in_flows + number(summary, "untracked_packets"),
            ["roce_packets", "tcp_packets", "repeated_packets"]
                .map(|name| number(summary, name))
                .iter()
                .sum::<u64>(),
            "{summary}"
        );
        self
    }

    /// The ids of the findings that are not a pass, sorted.
    pub fn faults(&self) -> Vec<&str> {
        let faults = self
            .all(json!({"type": "finding"}))
            .into_iter()
            .filter(|finding| finding["status"] != "pass");
        let mut ids: Vec<&str> = faults.map(|finding| finding["id"].as_str().unwrap()).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// The worst finding with this id, as "status: subject: message: cause: fix".
    #[track_caller]
    pub fn finding(&self, id: &str) -> String {
        let worst = ["fail", "warn", "unknown", "pass"]
            .iter()
            .find_map(|status| self.all(json!({"id": id, "status": status})).pop());
        let worst = worst.unwrap_or_else(|| panic!("no {id} among {:?}", self.faults()));
        ["status", "subject", "message", "cause", "fix"]
            .map(|field| worst[field].as_str().unwrap_or(""))
            .join(": ")
    }

    #[track_caller]
    pub fn assert_finding(&self, id: &str, status: &str, words: &[&str]) {
        let finding = self.finding(id);
        assert!(
            finding.starts_with(status) && words.iter().all(|word| finding.contains(word)),
            "wanted {status} with {words:?}, got {finding}"
        );
    }
}

/// A process in the background. It is killed when dropped.
pub struct Running {
    child: Child,
    streams: [Arc<Mutex<String>>; 2],
    readers: Vec<JoinHandle<()>>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut running = Self::unread(command);
        running.read_output();
        running
    }

    /// Nobody reads its standard output until [`Self::read_output`].
    pub fn unread(command: &mut Command) -> Self {
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut running = Self { child, streams: Default::default(), readers: Vec::new() };
        let errors = running.child.stderr.take().unwrap();
        running.collect(errors, 1);
        running
    }

    pub fn read_output(&mut self) {
        let output = self.child.stdout.take().unwrap();
        self.collect(output, 0);
    }

    fn collect(&mut self, stream: impl Read + Send + 'static, at: usize) {
        let text = self.streams[at].clone();
        self.readers.push(std::thread::spawn(move || {
            BufReader::new(stream)
                .lines()
                .map_while(Result::ok)
                .for_each(|line| text.lock().unwrap().push_str(&(line + "\n")));
        }));
    }

    /// `rocemark run`, once it is ready.
    pub fn run(arguments: &str) -> Self {
        let mut running =
            Self::start(&mut tool(&format!("rocemark run --format json {arguments}")));
        running.wait_for_record(json!({"type": "ready"}));
        running
    }

    pub fn so_far(&self) -> Ran {
        let [out, err] = self.streams.each_ref().map(|text| text.lock().unwrap().clone());
        Ran { code: None, out, err }
    }

    #[track_caller]
    pub fn wait_for_record(&mut self, pattern: Value) -> Value {
        wait_for(&pattern.to_string(), || {
            assert!(self.child.try_wait().unwrap().is_none(), "it ended: {:?}", self.so_far());
            self.so_far().records().all(pattern.clone()).pop().cloned()
        })
    }

    #[track_caller]
    pub fn wait_for_log(&self, words: &str, times: usize) {
        wait_until(words, || self.so_far().err.matches(words).count() >= times);
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn wait(mut self) -> Ran {
        let status = wait_for("the process to end", || self.child.try_wait().unwrap());
        self.readers.drain(..).for_each(|reader| reader.join().unwrap());
        Ran { code: status.code(), ..self.so_far() }
    }

    #[track_caller]
    pub fn stop(self) -> Records {
        self.signal(Signal::TERM);
        self.wait().ok().records()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The status and body of a page on loopback.
pub fn get(address: &str, path: &str) -> Option<(u16, String)> {
    use std::io::Write;
    let mut stream = std::net::TcpStream::connect(address).ok()?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    let mut response = String::new();
    stream.read_to_string(&mut response).ok()?;
    Some((response.get(9..12)?.parse().ok()?, response.split_once("\r\n\r\n")?.1.into()))
}

/// The sum of the series in `metrics` that start with `name` and contain `label`.
pub fn metric(metrics: &str, name: &str, label: &str) -> f64 {
    let series = metrics
        .lines()
        .filter(|line| line.split(['{', ' ']).next() == Some(name) && line.contains(label));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// A real Prometheus on loopback, in the current network namespace.
pub struct Prometheus(Running, super::Dir);

impl Prometheus {
    pub fn scraping(targets: &[String], rules: &[String]) -> Self {
        let dir = super::Dir::new();
        let global = json!({
            "scrape_interval": "500ms", "scrape_timeout": "500ms", "evaluation_interval": "500ms",
        });
        let jobs = json!([{"job_name": "rocemark", "static_configs": [{"targets": targets}]}]);
        let config = dir.write(
            "config.yml",
            json!({"global": global, "rule_files": rules, "scrape_configs": jobs}).to_string(),
        );
        let command = format!(
            "prometheus --config.file={config} --storage.tsdb.path={} \
             --web.listen-address=127.0.0.1:9090",
            dir.path("data")
        );
        Self(Running::start(&mut tool(&command)), dir)
    }

    /// The values of a query, once it has any.
    #[track_caller]
    pub fn query(&self, query: &str) -> Vec<f64> {
        let encoded =
            percent_encoding::utf8_percent_encode(query, percent_encoding::NON_ALPHANUMERIC);
        wait_for(query, || {
            let answer: Value = serde_json::from_str(
                &get("127.0.0.1:9090", &format!("/api/v1/query?query={encoded}"))?.1,
            )
            .ok()?;
            assert_eq!(answer["status"], "success", "{query}: {answer}");
            let values: Vec<f64> = answer["data"]["result"]
                .as_array()?
                .iter()
                .map(|series| series["value"][1].as_str().unwrap().parse().unwrap())
                .collect();
            (!values.is_empty()).then_some(values)
        })
    }
}

//! The files and units that MachineConfigs write.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use anyhow::{Result, bail, ensure};
use roce_model::text::printable;
use roce_model::{Finding, Status};
use serde_json::Value;

use super::{FEWER, IGNITION_VERSIONS, Lint, ignition, items, name, require_short, role_of};
use crate::config::manifest::{BadSource, MAX_EMBEDDED_BYTES, decode_source, salvage_source};
use crate::kinds;

/// The size of the files inside all manifests. Only one is in memory at a time, so this limits time.
const MAX_UNPACKED_BYTES: usize = 256 << 20;

/// Checks the files that MachineConfigs write, and remembers their paths to find conflicts.
pub struct WrittenFiles<'a, 'p> {
    pub lint: &'a mut Lint<'p>,
    /// For each path, the latest writer of each role, and a hash of what it writes.
    paths: BTreeMap<(String, Option<&'a str>), (&'a str, u64)>,
    hasher: RandomState,
    unpacked_bytes: usize,
}

impl<'a, 'p> WrittenFiles<'a, 'p> {
    pub fn new(lint: &'a mut Lint<'p>) -> Self {
        Self { lint, paths: BTreeMap::new(), hasher: RandomState::new(), unpacked_bytes: 0 }
    }

    fn count_unpacked(&mut self, bytes: usize) -> Result<()> {
        self.unpacked_bytes += bytes;
        ensure!(
            self.unpacked_bytes <= MAX_UNPACKED_BYTES,
            "the unpacked files so far take more than the limit of {} MiB: {FEWER}",
            MAX_UNPACKED_BYTES >> 20
        );
        Ok(())
    }

    pub fn config(&mut self, config: &'a Value) -> Result<()> {
        let ignition = &config["spec"]["config"];
        let version = &ignition["ignition"]["version"];
        require_short(&version.to_string())?;
        if !ignition.is_null()
            && !version
                .as_str()
                .is_some_and(|version| IGNITION_VERSIONS.contains(&version) || version == "2.2.0")
        {
            let message = if version.is_null() {
                "it has no Ignition version".into()
            } else {
                format!("{version} is no Ignition version that OpenShift knows")
            };
            self.lint.findings.push(
                Finding::new(kinds::IGNITION_VERSION, Status::Fail, name(config), message)
                    .values(version.as_str(), "spec.config.ignition.version", "3.2.0 to 3.5.0")
                    .fix("set spec.config.ignition.version to 3.2.0"),
            );
        }
        self.lint.findings.extend(ignition::of_config(name(config), ignition));
        for file in items(&ignition["storage"]["files"]) {
            let path = file["path"].as_str().unwrap_or_default();
            require_short(path)?;
            let subject = format!("{}: {path}", name(config));
            self.lint.findings.extend(ignition::of_file(&subject, file));
            let mut content = self.decode(&file["contents"], &subject, path)?;
            for appended in items(&file["append"]) {
                self.count_unpacked(content.len())?;
                content += &self.decode(appended, &subject, path)?;
            }
            self.file(config, path.into(), &content)?;
        }
        for unit in items(&ignition["systemd"]["units"]) {
            let path = format!("/etc/systemd/system/{}", unit["name"].as_str().unwrap_or_default());
            require_short(&path)?;
            self.lint
                .findings
                .extend(ignition::of_unit(&format!("{}: {path}", name(config)), unit));
            let is_oneshot = unit["contents"]
                .as_str()
                .is_some_and(|unit| unit.contains("Type=oneshot") && unit.contains("WantedBy="));
            if is_oneshot && unit["enabled"] != true {
                let finding = Finding::new(
                    kinds::UNIT_DISABLED,
                    Status::Warn,
                    format!("{}: {path}", name(config)),
                    "it is not enabled, so it does not run at boot",
                );
                self.lint.findings.push(finding.fix("add enabled: true"));
            }
            let dropins = items(&unit["dropins"]).map(|dropin| {
                (format!("{path}.d/{}", dropin["name"].as_str().unwrap_or_default()), dropin)
            });
            for (path, holder) in dropins.chain([(path.clone(), unit)]) {
                if let Some(content) = holder["contents"].as_str() {
                    require_short(&path)?;
                    self.file(config, path, content)?;
                }
            }
        }
        Ok(())
    }

    fn decode(&mut self, contents: &Value, subject: &str, path: &str) -> Result<String> {
        let Some(source) = contents["source"].as_str() else { return Ok(String::new()) };
        let mut fix = "write it as data:text/plain;charset=utf-8;base64,$(base64 -w0 FILE)";
        let (kind, status, message) = match decode_source(source, contents["compression"] == "gzip")
        {
            Ok(content) => return Ok(content),
            Err(BadSource::UndeclaredGzip) if path.ends_with("gz") => return Ok(String::new()),
            Err(BadSource::UndeclaredGzip) => {
                fix = "add compression: gzip";
                (
                    kinds::DATA_URL,
                    Status::Fail,
                    "it is gzip and does not say so, and is written packed".into(),
                )
            }
            Err(BadSource::NotGzip) => {
                fix = "remove compression, or pack it with gzip";
                (kinds::DATA_URL, Status::Fail, "it says compression: gzip, and is not gzip".into())
            }
            Err(BadSource::Header) => (
                kinds::DATA_URL,
                Status::Fail,
                "Ignition refuses the media type of its data URL".into(),
            ),
            Err(BadSource::TooLarge) => bail!(
                "{} is larger than the limit of {} MiB for a file inside a manifest: check the \
                 manifests without it",
                printable(path),
                MAX_EMBEDDED_BYTES >> 20
            ),
            Err(BadSource::Damaged(unpacked)) => {
                self.count_unpacked(unpacked)?;
                let message = "its compressed content cannot be unpacked, so it was not searched";
                let finding = Finding::new(kinds::DATA_URL, Status::Unknown, subject, message);
                self.lint.findings.push(finding.fix("compress it again with gzip"));
                return Ok(String::new());
            }
            Err(BadSource::Remote) => (
                kinds::DATA_URL,
                Status::Fail,
                "its source is not a data URL, the only kind that the operator updates".into(),
            ),
            Err(BadSource::NoComma) => {
                (kinds::DATA_URL, Status::Fail, "its data URL has no comma".into())
            }
            Err(BadSource::Illegal(c)) => (
                kinds::DATA_URL,
                Status::Fail,
                format!("its data URL holds a raw {c:?}, which Ignition refuses"),
            ),
            Err(BadSource::Base64) => {
                (kinds::INVALID_BASE64, Status::Fail, "its data URL is not valid base64".into())
            }
        };
        self.lint.findings.push(Finding::new(kind, status, subject, message).fix(fix));
        Ok(salvage_source(source))
    }

    fn file(&mut self, config: &'a Value, path: String, content: &str) -> Result<()> {
        self.count_unpacked(content.len())?;
        let name = name(config);
        let role = role_of(config);
        let hash = self.hasher.hash_one(content);
        let subject = format!("{name}: {path}");
        self.lint.script(name, &subject, content);

        // A custom pool also gets what is meant for workers.
        let shares_nodes = |other: Option<&str>| {
            other == role
                || (![other, role].contains(&Some("master"))
                    && [other, role].contains(&Some("worker")))
        };
        let writers =
            self.paths.range((path.clone(), None)..).take_while(|((other, _), _)| *other == path);
        let rival = writers
            .filter(|((_, other), (writer, written))| {
                shares_nodes(*other) && (*writer == name || *written != hash)
            })
            .last();
        if let Some((_, (writer, _))) = rival {
            let message = if *writer == name {
                format!("{name} writes it twice")
            } else {
                format!("{writer} and {name} write different contents, and only one takes effect")
            };
            let finding = Finding::new(kinds::PATH_CONFLICT, Status::Fail, &path, message).cause(
                "names are merged in lexicographic order (100- before 99-), and custom pools \
                 after worker",
            );
            self.lint.findings.push(finding.fix("keep the file in one MachineConfig"));
        }
        self.paths.insert((path, role), (name, hash));
        Ok(())
    }
}

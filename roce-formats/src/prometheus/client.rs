//! Asks Prometheus's HTTP API, or whatever speaks it, for ranges.

use std::collections::HashMap;
use std::io::{BufReader, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use roce_model::text::{printable, printable_path};
use serde::Deserialize;
use ureq::tls::{PemItem, RootCerts, TlsConfig};

use super::route::Route;
use crate::input;

const MAX_ANSWER_BYTES: u64 = 1 << 30;
const MAX_SECRET_BYTES: usize = 1 << 20;
/// What Prometheus and VictoriaMetrics say when a query is too large, and a shorter one may do.
const LIMITS: [&str; 4] =
    ["too many samples", "exceeded maximum resolution", "too many points", "maxSamplesPerQuery"];

pub struct Client {
    agent: ureq::Agent,
    url: String,
    authorization: Option<String>,
}

/// The times at which a query is evaluated.
#[derive(Clone, Copy, Debug)]
pub struct Points {
    pub first: f64,
    pub step: f64,
    pub count: usize,
}

#[derive(Deserialize)]
pub struct TimeSeries {
    #[serde(rename = "metric")]
    pub labels: HashMap<String, String>,
    pub values: Vec<(f64, Sample)>,
}

/// The API writes numbers as text.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Sample(pub f64);

impl TryFrom<String> for Sample {
    type Error = std::num::ParseFloatError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

#[derive(Default)]
pub struct QueryResult {
    pub series: Vec<TimeSeries>,
    /// Why it may lack some.
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Reply {
    data: Option<Data>,
    error: Option<String>,
    #[serde(default)]
    warnings: Vec<String>,
    /// VictoriaMetrics's word for it.
    #[serde(default, rename = "isPartial")]
    is_partial: bool,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<TimeSeries>,
}

impl Client {
    /// Without `authority`, the system's certificates are trusted.
    pub fn new(
        url: &str,
        token: Option<&Path>,
        authority: Option<&Path>,
        timeout: Duration,
    ) -> Result<Self> {
        let token = token
            .map(|path| input::read(path, MAX_SECRET_BYTES))
            .transpose()?
            .map(|text| text.trim().to_owned());
        ensure!(
            token.as_ref().is_none_or(
                |token| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic())
            ),
            "--token-file must hold the token alone, on one line"
        );
        let Route { url, authorization, proxy } = Route::to(url, token.as_deref())?;
        let roots = authority.map_or(Ok(RootCerts::PlatformVerifier), certificates)?;
        // A redirect would lose the query, and must not take the token elsewhere.
        let config = ureq::Agent::config_builder()
            .timeout_global(Some(timeout))
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(proxy)
            .tls_config(TlsConfig::builder().root_certs(roots).build());
        let url = format!("{url}/api/v1/query_range");
        Ok(Self { agent: config.build().into(), url, authorization })
    }

    /// One that is too large for the server is asked in halves.
    pub fn range(&self, query: &str, points: Points) -> Result<QueryResult> {
        let reply = self.ask(query, points)?;
        let Some(error) = reply.error else {
            let mut warnings = reply.warnings;
            // Advice on the query's style is no sign that anything is missing.
            warnings.retain(|warning| !warning.starts_with("PromQL "));
            warnings.extend(reply.is_partial.then(|| "some of its storage did not answer".into()));
            return Ok(QueryResult {
                series: reply.data.map(|data| data.result).unwrap_or_default(),
                warnings,
            });
        };
        if points.count < 2 || !LIMITS.iter().any(|limit| error.contains(limit)) {
            return Ok(QueryResult { series: Vec::new(), warnings: vec![error] });
        }
        let half = points.count / 2;
        let mut answer = self.range(query, Points { count: half, ..points })?;
        let later = Points {
            first: points.first + half as f64 * points.step,
            count: points.count - half,
            ..points
        };
        let later = self.range(query, later)?;
        answer.series.extend(later.series);
        answer.warnings.extend(later.warnings);
        Ok(answer)
    }

    fn ask(&self, query: &str, Points { first, step, count }: Points) -> Result<Reply> {
        let last = first + step * (count - 1) as f64;
        let [start, end, step] = [first, last, step].map(|seconds| format!("{seconds:.3}"));
        let mut request = self.agent.post(&self.url);
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        // For its cache, VictoriaMetrics would move the points.
        let form =
            [("query", query), ("start", &start), ("end", &end), ("step", &step), ("nocache", "1")];
        log::debug!("asking for {query}");
        let response = request.send_form(form).map_err(advise)?;
        let status = response.status();
        match status.as_u16() {
            401 | 403 => {
                bail!("Prometheus refuses us ({status}): give a valid token with --token-file")
            }
            300..=399 | 404 | 405 => bail!(
                "Prometheus's API is not at that URL ({status}): give the part before /api/v1"
            ),
            _ => {}
        }
        let body = response.into_body().into_reader().take(MAX_ANSWER_BYTES);
        serde_json::from_reader(BufReader::with_capacity(1 << 16, body)).map_err(
            |error| match error.io_error_kind() {
                Some(_) => {
                    anyhow!("Prometheus broke off its answer: {error}; try a longer --timeout")
                }
                None => {
                    anyhow!("the answer ({status}) is not that of Prometheus's API: check the URL")
                }
            },
        )
    }
}

fn advise(error: ureq::Error) -> anyhow::Error {
    let text = printable(&error.to_string()).into_owned();
    match error {
        ureq::Error::Timeout(_) => anyhow!(
            "Prometheus did not answer in time: give a longer --timeout, or a shorter time to look at"
        ),
        _ if text.contains("certificate") => anyhow!(
            "Prometheus's certificate is not trusted ({text}): name its authority with --ca-file"
        ),
        _ => anyhow!("cannot reach Prometheus: {text}"),
    }
}

fn certificates(path: &Path) -> Result<RootCerts> {
    let name = printable_path(path);
    let text = input::read(path, MAX_SECRET_BYTES)?;
    let mut found = Vec::new();
    for item in ureq::tls::parse_pem(text.as_bytes()) {
        if let PemItem::Certificate(certificate) =
            item.with_context(|| format!("{name} is not PEM"))?
        {
            found.push(certificate);
        }
    }
    ensure!(!found.is_empty(), "{name} has no certificate: give one in PEM");
    Ok(RootCerts::new_with_certs(&found))
}

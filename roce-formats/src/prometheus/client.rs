//! Asks Prometheus's HTTP API, or whatever speaks it.

use std::io::{BufReader, Read};
use std::panic::resume_unwind;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use roce_model::Span;
use roce_model::text::{printable, printable_path};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::http::Response;
use ureq::tls::{PemItem, RootCerts, TlsConfig};
use ureq::{Body, RequestBuilder};

use super::access::{Access, MAX_SECRET_BYTES, TENANT_HEADER, what_is_wanted};
use super::points::{Points, Window};
use super::route::Route;
use super::series::TimeSeries;
use crate::input;

const MAX_ANSWER_BYTES: u64 = 1 << 30;
/// As many as VictoriaMetrics works on with two cores (`-search.maxConcurrentRequests`).
const QUERIES_AT_ONCE: usize = 4;
/// What Prometheus and VictoriaMetrics say when a query is too large, and a shorter one may do.
const LIMITS: [&str; 4] =
    ["too many samples", "exceeded maximum resolution", "too many points", "maxSamplesPerQuery"];

pub struct Client {
    agent: ureq::Agent,
    url: String,
    authorization: Option<String>,
    tenant: Option<String>,
}

#[derive(Default)]
pub struct QueryResult {
    pub series: Vec<TimeSeries>,
    /// Why it may lack some.
    pub warnings: Vec<String>,
}

impl QueryResult {
    pub fn join(mut self, other: Self) -> Self {
        self.series.extend(other.series);
        self.warnings.extend(other.warnings);
        self
    }
}

#[derive(Deserialize)]
struct Reply<T> {
    data: Option<T>,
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

impl From<Reply<Data>> for QueryResult {
    fn from(Reply { data, error, mut warnings, is_partial }: Reply<Data>) -> Self {
        // Advice on the query's style is no sign that anything is missing.
        warnings.retain(|warning| !warning.starts_with("PromQL "));
        warnings.extend(is_partial.then(|| "some of its storage did not answer".into()));
        warnings.extend(error);
        let mut series = data.map(|data| data.result).unwrap_or_default();
        for series in &mut series {
            series.values.extend(series.value.take());
            series.values.shrink_to_fit();
        }
        Self { series, warnings }
    }
}

impl Client {
    pub fn new(url: &str, access: &Access<'_>, timeout: Duration) -> Result<Self> {
        let Route { url, authorization, proxy } = Route::to(url, access.authorization()?)?;
        let roots = access.authority.map_or(Ok(RootCerts::PlatformVerifier), certificates)?;
        // A redirect would lose the query, and must not take the token elsewhere.
        let config = ureq::Agent::config_builder()
            .timeout_global(Some(timeout))
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(proxy)
            .tls_config(TlsConfig::builder().root_certs(roots).build());
        Ok(Self { agent: config.build().into(), url, authorization, tenant: access.tenant()? })
    }

    pub(super) fn instant(&self, query: &str, time: f64) -> Result<QueryResult> {
        Ok(self.post("query", query, &[("time", time)])?.into())
    }

    /// `query` is given the window that ends at each point.
    ///
    /// A frontend may round a range's start and end down to the step (Thanos e103a81,
    /// step_align.go). So we ask at multiples of the step, and look back from there to the points.
    /// For the last point that time may not have come yet, and it is asked for alone.
    pub(super) fn range(
        &self,
        query: &dyn Fn(Window) -> String,
        points: Points,
    ) -> Result<QueryResult> {
        let offset = (-points.first).rem_euclid(points.step);
        let window = Window { seconds: points.step, offset };
        if offset == 0.0 {
            return self.aligned(&query(window), points);
        }
        let last = self.instant(&query(Window::of(points.step)), points.last())?;
        let earlier = Points { first: points.first + offset, count: points.count - 1, ..points };
        let mut earlier = self.aligned(&query(window), earlier)?;
        let samples = earlier.series.iter_mut().flat_map(|series| &mut series.values);
        samples.for_each(|(time, _)| *time -= offset);
        Ok(earlier.join(last))
    }

    /// One that is too large for the server is asked in halves.
    fn aligned(&self, query: &str, points: Points) -> Result<QueryResult> {
        if points.count == 0 {
            return Ok(QueryResult::default());
        }
        let times = [("start", points.first), ("end", points.last()), ("step", points.step)];
        let reply = self.post("query_range", query, &times)?;
        let is_limit = |error: &String| LIMITS.iter().any(|limit| error.contains(limit));
        if points.count < 2 || !reply.error.as_ref().is_some_and(is_limit) {
            return Ok(reply.into());
        }
        let [earlier, later] = points.halves();
        Ok(self.aligned(query, earlier)?.join(self.aligned(query, later)?))
    }

    /// The names of the metrics that start with one of `prefixes`. Some servers give all.
    pub(super) fn names(&self, prefixes: &[&str], span: Span) -> Result<Vec<String>> {
        let request = self.agent.get(format!("{}/api/v1/label/__name__/values", self.url));
        let request = self.with_headers(request).query_pairs([
            ("match[]", format!("{{__name__=~\"({}).+\"}}", prefixes.join("|"))),
            ("start", span.start.to_string()),
            ("end", span.end.to_string()),
        ]);
        let reply: Reply<Vec<String>> = self.read(request.call().map_err(advise)?)?;
        match reply.error {
            Some(error) => bail!("{}", printable(&error)),
            None => Ok(reply.data.unwrap_or_default()),
        }
    }

    fn with_headers<B>(&self, mut request: RequestBuilder<B>) -> RequestBuilder<B> {
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        if let Some(tenant) = &self.tenant {
            request = request.header(TENANT_HEADER, tenant);
        }
        request
    }

    fn post(&self, endpoint: &str, query: &str, times: &[(&str, f64)]) -> Result<Reply<Data>> {
        let request = self.with_headers(self.agent.post(format!("{}/api/v1/{endpoint}", self.url)));
        // For its cache, VictoriaMetrics would move the points.
        let mut form = vec![("query", query.to_owned()), ("nocache", "1".into())];
        form.extend(times.iter().map(|(name, seconds)| (*name, seconds.to_string())));
        log::debug!("asking for {query}");
        self.read(request.send_form(form).map_err(advise)?)
    }

    fn read<T: DeserializeOwned>(&self, response: Response<Body>) -> Result<Reply<T>> {
        let status = response.status();
        match status.as_u16() {
            401 | 403 => {
                let sent = self.authorization.as_deref();
                let advice = what_is_wanted(response, sent, self.tenant.is_some());
                bail!("Prometheus refuses us ({status}): {advice}")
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

/// The answers to all `questions`, of which a few are asked at a time.
pub fn at_once<Q: Sync, A: Send>(
    questions: &[Q],
    ask: impl Fn(&Q) -> Result<A> + Sync,
) -> Result<Vec<A>> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut answers = Vec::new();
        loop {
            let at = next.fetch_add(1, Relaxed);
            let Some(question) = questions.get(at) else { return answers };
            // After a failure, no more are asked.
            answers.push((at, ask(question).inspect_err(|_| next.store(questions.len(), Relaxed))));
        }
    };
    let mut answers: Vec<_> = std::thread::scope(|scope| {
        let threads =
            Vec::from_iter(questions.iter().take(QUERIES_AT_ONCE).map(|_| scope.spawn(work)));
        threads
            .into_iter()
            .flat_map(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    });
    answers.sort_by_key(|(at, _)| *at);
    answers.into_iter().map(|(_, answer)| answer).collect()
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

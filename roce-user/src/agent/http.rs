//! Serves /metrics and /healthz, with limits on what a client can hold.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use roce_enforce::datapath::descriptor_limit;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::output::metrics;

const MAX_CONNECTIONS: u64 = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const REQUEST_TIME: Duration = Duration::from_secs(5);
const CONNECTION_TIME: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub enum HttpPage {
    Metrics,
    Health,
}

/// The answer is the page, or why the service is unhealthy.
pub type PageRequest = (HttpPage, oneshot::Sender<Result<String, String>>);

pub async fn serve(listener: TcpListener, requests: mpsc::UnboundedSender<PageRequest>) {
    let mut connections: VecDeque<JoinHandle<_>> = VecDeque::new();
    // Idle clients must leave descriptors for the work.
    let most = (descriptor_limit() / 16).clamp(1, MAX_CONNECTIONS) as usize;
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely. Trying again at once would spin.
            if let Some(oldest) = connections.pop_front() {
                oldest.abort();
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        // The oldest goes, so that stalled clients cannot lock Prometheus out.
        connections
            .drain(..(connections.len() + 1).saturating_sub(most))
            .for_each(|oldest| oldest.abort());
        let requests = requests.clone();
        let service = hyper::service::service_fn(move |request| respond(request, requests.clone()));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIME)
            .max_buf_size(MAX_REQUEST_BYTES)
            .keep_alive(false)
            .half_close(true);
        connections.push_back(tokio::spawn(tokio::time::timeout(
            CONNECTION_TIME,
            http.serve_connection(TokioIo::new(stream), service),
        )));
    }
}

async fn respond(
    request: Request<Incoming>,
    requests: mpsc::UnboundedSender<PageRequest>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let page = match request.uri().path() {
        "/metrics" => Some(HttpPage::Metrics),
        "/healthz" => Some(HttpPage::Health),
        _ => None,
    };
    let (status, body) = match (page, request.method()) {
        (None, _) => (StatusCode::NOT_FOUND, "try /metrics or /healthz\n".into()),
        (Some(page), &Method::GET | &Method::HEAD) => {
            let (reply, answer) = oneshot::channel();
            // If the session has ended, the answer says so.
            let _ = requests.send((page, reply));
            match answer.await.unwrap_or(Err("stopping\n".into())) {
                Ok(body) => (StatusCode::OK, body),
                Err(why) => (StatusCode::SERVICE_UNAVAILABLE, why),
            }
        }
        _ => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(metrics::CONTENT_TYPE));
    Ok(response)
}

//! ttrpc (containerd/ttrpc, PROTOCOL.md and request.proto), over the multiplexer that lets both ends
//! of one socket make calls (NRI 0.6.1 to 0.12, pkg/net/multiplex/).

use std::io::{self, Read, Write};

use prost::Message;

/// The multiplexer's connection for calls to the plugin.
const TO_PLUGIN: u32 = 1;
const TO_RUNTIME: u32 = 2;
const REQUEST: u8 = 1;
const RESPONSE: u8 = 2;
const HEADER_BYTES: usize = 10;
/// ttrpc's own limit.
const MAX_BODY_BYTES: usize = 4 << 20;
/// The runtime fails on a frame that does not fit its reader's buffer (mux.go, `conn.Read`).
const MAX_SENT_FRAME_BYTES: usize = 4096;

#[derive(Message)]
pub struct Request {
    #[prost(string, tag = "1")]
    pub service: String,
    #[prost(string, tag = "2")]
    pub method: String,
    #[prost(bytes, tag = "3")]
    pub payload: Vec<u8>,
}

#[derive(Message)]
pub struct Response {
    #[prost(message, optional, tag = "1")]
    pub status: Option<Status>,
    #[prost(bytes, tag = "2")]
    pub payload: Vec<u8>,
}

#[derive(Message)]
pub struct Status {
    /// 0 is success.
    #[prost(int32, tag = "1")]
    pub code: i32,
    #[prost(string, tag = "2")]
    pub message: String,
}

#[derive(Debug)]
pub enum Received {
    Call {
        stream: u32,
        request: Request,
    },
    /// To the plugin's own call.
    Answer(Response),
}

/// The plugin's end.
pub struct Connection<S> {
    socket: S,
    /// The bytes so far of each of the multiplexer's connections. A message may span frames.
    calls: Vec<u8>,
    answers: Vec<u8>,
}

impl<S> Connection<S> {
    pub fn new(socket: S) -> Self {
        Self { socket, calls: Vec::new(), answers: Vec::new() }
    }
}

impl<S: Read> Connection<S> {
    pub fn receive(&mut self) -> io::Result<Received> {
        loop {
            if let Some((stream, body)) = take_message(&mut self.calls, REQUEST)? {
                return Ok(Received::Call { stream, request: Request::decode(&*body)? });
            }
            if let Some((_, body)) = take_message(&mut self.answers, RESPONSE)? {
                return Ok(Received::Answer(Response::decode(&*body)?));
            }
            self.read_frame()?;
        }
    }

    fn read_frame(&mut self) -> io::Result<()> {
        let mut header = [0; 8];
        self.socket.read_exact(&mut header)?;
        let length = word_at(&header, 4) as usize;
        let received = match word_at(&header, 0) {
            _ if length > HEADER_BYTES + MAX_BODY_BYTES => return Err(too_long(length)),
            TO_PLUGIN => &mut self.calls,
            TO_RUNTIME => &mut self.answers,
            // The runtime passes over these too.
            _ => &mut Vec::new(),
        };
        if self.socket.by_ref().take(length as u64).read_to_end(received)? < length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(())
    }
}

impl<S: Write> Connection<S> {
    /// Makes the plugin's one call.
    pub fn call(&mut self, request: &Request) -> io::Result<()> {
        self.send(TO_RUNTIME, 1, REQUEST, &request.encode_to_vec())
    }

    /// There is no way to answer with an error, for which the runtime would fail the container.
    pub fn answer(&mut self, stream: u32, payload: Vec<u8>) -> io::Result<()> {
        let response = Response { status: Some(Status::default()), payload };
        self.send(TO_PLUGIN, stream, RESPONSE, &response.encode_to_vec())
    }

    fn send(&mut self, connection: u32, stream: u32, kind: u8, body: &[u8]) -> io::Result<()> {
        let length = |bytes: &[u8]| (bytes.len() as u32).to_be_bytes();
        let message = [&length(body)[..], &stream.to_be_bytes(), &[kind, 0], body].concat();
        for part in message.chunks(MAX_SENT_FRAME_BYTES) {
            self.socket
                .write_all(&[&connection.to_be_bytes()[..], &length(part), part].concat())?;
        }
        Ok(())
    }
}

/// Removes the first message if it is whole, and returns its stream and its body.
fn take_message(received: &mut Vec<u8>, kind: u8) -> io::Result<Option<(u32, Vec<u8>)>> {
    let Some(header) = received.first_chunk::<HEADER_BYTES>() else { return Ok(None) };
    let (length, stream) = (word_at(header, 0) as usize, word_at(header, 4));
    if length > MAX_BODY_BYTES {
        return Err(too_long(length));
    }
    if header[8] != kind {
        return Err(io::Error::other(format!("it sent a message of type {}", header[8])));
    }
    let Some(body) = received.get(HEADER_BYTES..HEADER_BYTES + length) else { return Ok(None) };
    let body = body.to_vec();
    received.drain(..HEADER_BYTES + length);
    Ok(Some((stream, body)))
}

fn word_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|index| bytes[at + index]))
}

fn too_long(length: usize) -> io::Error {
    io::Error::other(format!("it announced {length} bytes, and a message has at most 4 MiB"))
}

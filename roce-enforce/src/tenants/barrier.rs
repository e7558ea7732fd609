//! Lets a job that is about to start wait for the agent.
//!
//! The job connects to a socket. The agent looks at all jobs, and then hangs up. It reads nothing,
//! so any user may connect.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use roce_linux::Root;
use roce_linux::host::jobs::{self, NOTES, RUN_DIRECTORY};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

const PREFIX: &str = "agent-";
/// The others wait for the next look, so that they cannot use up the agent's descriptors.
const MOST_AT_ONCE: usize = 128;

/// The agent's end.
pub struct Barrier {
    listener: UnixListener,
    path: PathBuf,
}

impl Barrier {
    /// Each agent on a node has its own.
    pub fn open(root: &Root) -> io::Result<Self> {
        jobs::make_public(root, NOTES)?;
        Self::sweep(root);
        let path = root.path(&format!("{RUN_DIRECTORY}/{PREFIX}{}", std::process::id()));
        let barrier = Self { listener: UnixListener::bind(&path)?, path };
        barrier.listener.set_nonblocking(true)?;
        fs::set_permissions(&barrier.path, Permissions::from_mode(0o666))?;
        Ok(barrier)
    }

    /// Removes the sockets of agents that were killed.
    pub fn sweep(root: &Root) {
        for path in sockets(root) {
            let connected = connect(&path, Duration::from_millis(1));
            if connected.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
                // One that stays costs a job no time.
                let _ = fs::remove_file(path);
            }
        }
    }

    /// The jobs that wait now. Each goes on when its stream is dropped.
    pub fn waiting(&self) -> Vec<UnixStream> {
        self.listener.incoming().map_while(Result::ok).take(MOST_AT_ONCE).collect()
    }
}

impl AsFd for Barrier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

impl Drop for Barrier {
    fn drop(&mut self) {
        // The next agent sweeps it up otherwise.
        let _ = fs::remove_file(&self.path);
    }
}

/// Returns once each agent has looked at the jobs and devices that there are now, and at once if
/// none follows jobs. It fails for one that does not answer in time.
pub fn wait_until_in_force(root: &Root, patience: Duration) -> io::Result<()> {
    for path in sockets(root) {
        match connect(&path, patience) {
            Ok(mut stream) => drop(stream.read(&mut [0])?),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(error),
            Err(_) => {}
        }
    }
    Ok(())
}

fn sockets(root: &Root) -> impl Iterator<Item = PathBuf> {
    let names = root.list(RUN_DIRECTORY).into_iter().filter(|name| name.starts_with(PREFIX));
    names.map(|name| root.path(RUN_DIRECTORY).join(name))
}

/// The time limit is set first, as `connect` itself waits while the agent's queue is full.
fn connect(path: &Path, patience: Duration) -> io::Result<UnixStream> {
    let socket = rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    let stream = UnixStream::from(socket);
    stream.set_write_timeout(Some(patience))?;
    stream.set_read_timeout(Some(patience))?;
    rustix::net::connect(&stream, &SocketAddrUnix::new(path)?)?;
    Ok(stream)
}

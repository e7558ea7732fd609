//! Tells the keeper when cgroups and jobs come and go, and holds back new jobs until it has seen them.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use roce_enforce::datapath::{Attachment, CgroupWatch};
use roce_enforce::tenants::Barrier;
use roce_linux::Root;
use roce_linux::host::jobs::RUN_DIRECTORY;
use roce_model::policy::Policy;

/// For what no event tells of, such as a job's first process or a watch that the kernel refused.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct JobWatch {
    root: PathBuf,
    /// Without it, the jobs are still looked up now and then.
    cgroups: Option<CgroupWatch>,
    barrier: Option<Barrier>,
    directories: Vec<PathBuf>,
    /// When the jobs were last put in force, and for which settings.
    last_look: Option<(Instant, u64)>,
}

/// What has happened before a look began. The waiting jobs go on when it is dropped.
pub struct JobNews {
    has_events: bool,
    waiting: Vec<UnixStream>,
}

impl JobWatch {
    pub fn new(root: PathBuf) -> Self {
        let cgroups = CgroupWatch::new().ok();
        Self { root, cgroups, barrier: None, directories: Vec::new(), last_look: None }
    }

    pub fn sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.cgroups.iter().map(AsFd::as_fd).chain(self.barrier.iter().map(AsFd::as_fd))
    }

    pub fn news(&self) -> JobNews {
        JobNews {
            has_events: self.cgroups.as_ref().is_some_and(CgroupWatch::has_news),
            waiting: self.barrier.as_ref().map(Barrier::waiting).unwrap_or_default(),
        }
    }

    pub fn follow(
        &mut self,
        news: JobNews,
        attachment: &mut Attachment,
        policy: &Policy,
    ) -> Result<()> {
        if attachment.is_standby() {
            return Ok(());
        }
        let is_recent = self.last_look.take().filter(|(time, generation)| {
            time.elapsed() < LONGEST_PAUSE && *generation == attachment.generation()
        });
        if is_recent.is_some() && !news.has_events && news.waiting.is_empty() {
            self.last_look = is_recent;
            return Ok(());
        }
        let started = (Instant::now(), attachment.generation());
        self.directories = attachment.follow_jobs(policy)?;
        if self.cover(policy) {
            attachment.follow(&attachment.settings()?, policy)?;
            self.directories = attachment.follow_jobs(policy)?;
        }
        self.last_look = (!self.cover(policy)).then_some(started);
        drop(news);
        self.keep_barrier(policy)
    }

    pub fn close(&mut self) {
        self.barrier = None;
    }

    fn cover(&mut self, policy: &Policy) -> bool {
        let Self { cgroups, root, directories, .. } = self;
        cgroups.as_mut().is_some_and(|watch| watch.cover(policy, root, directories))
    }

    fn keep_barrier(&mut self, policy: &Policy) -> Result<()> {
        if !policy.has_tenants() {
            self.close();
        } else if self.barrier.is_none() {
            // The notes' directory is made with it, and is not watched yet.
            self.last_look = None;
            let barrier = Barrier::open(&Root::new(&self.root)?).with_context(|| {
                format!("jobs cannot wait for their class: make {RUN_DIRECTORY} writable")
            })?;
            self.barrier = Some(barrier);
        }
        Ok(())
    }
}

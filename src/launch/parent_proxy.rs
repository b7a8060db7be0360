//! Finds the `run`, `replay` or sidecar proxy that this process should report to.
//!
//! MCP clients pass only a few environment variables to their servers. If this process lacks
//! `BLACKREEL_PROXY` and `BLACKREEL_REPLAY_URL`, they are read from the nearest ancestor process
//! that has them.

use std::os::unix::process::parent_id;

use blackreel_proxy::REPLAY_SEGMENT;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use super::environment::{PROXY_VARIABLE, REPLAY_VARIABLE};

const MAX_ANCESTORS: usize = 64;

pub struct ParentProxy {
    /// The proxy's base URL.
    pub url: String,
    pub is_replay: bool,
}

impl ParentProxy {
    pub fn find() -> Option<Self> {
        let current = Self::from_variables(|name| std::env::var(name).ok());
        // A replay in any ancestor takes precedence, since a client's settings may hard-code a
        // sidecar.
        let nearest = current
            .into_iter()
            .chain(Self::list_from_ancestors())
            .min_by_key(|proxy| !proxy.is_replay);
        nearest.filter(|nearest| !nearest.url.is_empty())
    }

    fn list_from_ancestors() -> impl Iterator<Item = Self> {
        let (mut system, mut next) = (System::new().ok(), Some(Pid::from_u32(parent_id())));
        let refresh_kind =
            ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
        let ancestors = std::iter::from_fn(move || {
            let (system, pid) = (system.as_mut()?, next?);
            system.refresh_processes_specifics(
                ProcessesToUpdate::Some(&[pid]),
                false,
                refresh_kind,
            );
            let process = system.process(pid)?;
            next = process.parent();
            Some(Self::from_variables(|name| {
                let mut entries = process.environ().iter().filter_map(|entry| entry.to_str());
                entries.find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.into()))
            }))
        });
        ancestors.take(MAX_ANCESTORS).flatten()
    }

    fn from_variables(get_variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        match get_variable(REPLAY_VARIABLE).filter(|url| !url.is_empty()) {
            Some(url) => {
                Some(Self { url: url.trim_suffix(REPLAY_SEGMENT).into(), is_replay: true })
            }
            None => get_variable(PROXY_VARIABLE).map(|url| Self { url, is_replay: false }),
        }
    }
}

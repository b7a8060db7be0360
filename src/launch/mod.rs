//! Starting an app's command with its base URLs pointed at a proxy, for `run` and `replay`.

pub mod app_environment;
pub mod child;
mod codex;
pub mod environment;
pub mod parent_proxy;
mod providers;

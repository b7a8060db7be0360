//! A scripted support agent and a scripted model, which communicate through the real proxy.

pub mod agent;
pub mod model;
mod script;

pub use self::script::DemoScript;

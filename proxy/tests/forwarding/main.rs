//! Tests the proxy between an app and a provider, both simulated with raw loopback sockets.
#![allow(clippy::unwrap_used)]

mod harness;
mod limits;
mod policy;
mod routing;
mod termination;
// On other platforms the root certificates are in a system store, which a test must not modify.
#[cfg(target_os = "linux")]
mod tls;
mod transparency;
mod websocket;

//! `blackreel open`.

use std::process::{Command, Stdio};

use anyhow::Context;
use tokio::net::TcpStream;

use crate::dashboard;
use crate::settings::Settings;

pub async fn run_command(settings: &Settings) -> anyhow::Result<()> {
    let address = settings.ui_listen;
    let connection = TcpStream::connect(address).await;
    connection.with_context(|| {
        format!("no dashboard is listening on {address}; start one with `blackreel serve`")
    })?;
    let link = dashboard::format_link(address, &settings.resolve_token()?);
    println!("Dashboard: {link}");
    open_in_browser(&link);
    Ok(())
}

/// Opens `link` in a browser. Failure is ignored, since the link has also been printed.
pub fn open_in_browser(link: &str) {
    let opener = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    Command::new(opener)
        .arg(link)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .ok();
}

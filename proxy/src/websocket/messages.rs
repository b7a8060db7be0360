//! Reads the messages in a copy of one direction of a WebSocket.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};

use blackreel_schemas::recording::MAX_BODY_BYTES;
use bytes::Bytes;
use tungstenite::protocol::{Role, WebSocketConfig};
use tungstenite::{Error, Message, WebSocket};

/// The size of one read from a WebSocket.
pub(super) const BUFFER_BYTES: usize = 16 << 10;

#[derive(Clone, Copy)]
pub(super) enum Peer {
    App,
    Upstream,
}

/// Decodes the messages of one direction. Holds `None` after that direction has closed or failed to
/// parse.
pub(super) struct MessageDecoder(Option<WebSocket<TapBuffer>>);

/// A copy of the forwarded bytes. Writes (pongs) are discarded, because the real peer sends them.
#[derive(Default)]
struct TapBuffer(VecDeque<u8>);

impl MessageDecoder {
    pub fn new(peer: Peer) -> Self {
        let role = match peer {
            Peer::App => Role::Server,
            Peer::Upstream => Role::Client,
        };
        let config = WebSocketConfig::default()
            .read_buffer_size(BUFFER_BYTES)
            .max_frame_size(Some(MAX_BODY_BYTES))
            .max_message_size(Some(MAX_BODY_BYTES));
        Self(Some(WebSocket::from_raw_socket(TapBuffer::default(), role, Some(config))))
    }

    pub fn has_ended(&self) -> bool {
        self.0.is_none()
    }

    /// Returns the messages that `bytes` complete. Empty `bytes` signal the end of the connection.
    pub fn decode(&mut self, bytes: &[u8]) -> Vec<Bytes> {
        let mut messages = Vec::new();
        let Some(mut socket) = self.0.take().filter(|_| !bytes.is_empty()) else { return messages };
        socket.get_mut().0.extend(bytes);
        loop {
            match socket.read() {
                Ok(Message::Close(_)) => return messages,
                Ok(Message::Ping(_) | Message::Pong(_)) => {}
                Ok(message) => messages.push(message.into_data()),
                Err(Error::Io(_)) => {
                    self.0 = Some(socket);
                    return messages;
                }
                Err(error) => {
                    tracing::warn!(
                        "cannot decode a WebSocket frame; forwarding continues without recording: {error}"
                    );
                    return messages;
                }
            }
        }
    }
}

impl Read for TapBuffer {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.is_empty() { Err(ErrorKind::WouldBlock.into()) } else { self.0.read(buffer) }
    }
}

impl Write for TapBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

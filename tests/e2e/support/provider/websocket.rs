//! The OpenAI Responses API over a WebSocket.

use std::sync::Arc;

use axum::extract::Request;
use axum::response::Response;
use futures_util::{SinkExt, StreamExt};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::responses::ResponsesCodec;
use super::{DialectCodec, MockModel, RawResponse};

pub fn accept_websocket(model: Arc<MockModel>, request: Request) -> Response {
    let key = derive_accept_key(request.headers()["sec-websocket-key"].as_bytes());
    tokio::spawn(async move {
        let connection = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
        let mut socket = WebSocketStream::from_raw_socket(connection, Role::Server, None).await;
        while let Some(Ok(message)) = socket.next().await {
            let Ok(request) = serde_json::from_slice::<Value>(&message.into_data()) else {
                continue;
            };
            let generation = model.generate_reply(&ResponsesCodec, request);
            for event in [
                ResponsesCodec.build_content_events(&generation),
                ResponsesCodec.build_final_events(&generation),
            ]
            .concat()
            {
                let (_, data) = event.trim_end().split_once("data: ").unwrap();
                socket.send(data.into()).await.unwrap();
            }
        }
    });
    RawResponse::new(101)
        .header("connection", "upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-accept", &key)
        .into_response()
}

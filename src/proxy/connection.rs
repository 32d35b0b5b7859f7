//! A client's connection to the query port, from one request to the next.

use std::sync::Arc;

use arc_swap::ArcSwap;
use async_trait::async_trait;
use pingora::apps::{HttpServerApp, HttpServerOptions, ServerApp};
use pingora::protocols::http::ServerSession;
use pingora::protocols::http::v2::server::default_h2_options;
use pingora::protocols::{ALPN, Stream};
use pingora::proxy::HttpProxy;
use pingora::server::ShutdownWatch;
use pingora::server::configuration::ServerConf;

use super::Gateway;
use crate::config::{Config, Timeouts};
use crate::inbound::{Budget, Buffered, IdleTimer, MAX_HEAD, read_head, serve_http2};

pub struct Connections {
    proxy: Arc<HttpProxy<Gateway>>,
    config: Arc<ArcSwap<Config>>,
    header_memory: Arc<Budget>,
}

impl Connections {
    pub fn new(server: &Arc<ServerConf>, gateway: Gateway) -> Self {
        let (config, header_memory) = (gateway.config.clone(), gateway.header_memory.clone());
        let mut proxy = pingora::proxy::http_proxy(server, gateway);
        // As for HTTP/1.1: prepared statements travel in headers.
        proxy.h2_options.insert(default_h2_options()).max_header_list_size(MAX_HEAD as u32);
        proxy.server_options.insert(HttpServerOptions::default()).h2_idle_timeout =
            Some(config.load().timeouts.idle);
        Self { proxy: Arc::new(proxy), config, header_memory }
    }
}

#[async_trait]
impl ServerApp for Connections {
    async fn process_new(self: &Arc<Self>, mut stream: Stream, shutdown: &ShutdownWatch) -> Option<Stream> {
        if stream.selected_alpn_proto() == Some(ALPN::H2) {
            let (arrival, serve) =
                (self.config.load().timeouts.client, |stream| self.proxy.process_new(stream, shutdown));
            Box::pin(serve_http2(stream, arrival, &self.header_memory, serve)).await;
            return None;
        }
        let (mut kept, mut is_first) = (None::<pingora::apps::HttpPersistentSettings>, true);
        let mut timer = IdleTimer::default();
        loop {
            let Timeouts { client, idle, .. } = self.config.load().timeouts;
            let head = read_head(
                &mut stream,
                if is_first { client } else { idle },
                &mut timer,
                client,
                &self.header_memory,
            )
            .await?;
            // The session is not kept across an await, where it would add to every idle connection.
            let (serving, share) = {
                let mut session = ServerSession::new_http1(Buffered::wrap(stream));
                if let Some(kept) = kept {
                    kept.apply_to_session(&mut session);
                }
                let share = head.give_to(&mut session);
                (self.proxy.process_new_http(session, shutdown), share)
            };
            let reused = match share {
                None => serving.await,
                Some(share) => Box::pin(share.serve(serving)).await.ok()?,
            };
            (stream, kept) = reused?.consume();
            stream = Buffered::take_off(stream)?;
            is_first = false;
        }
    }
}

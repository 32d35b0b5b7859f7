//! A client's connection from one request to the next. Pingora would keep 20 KB ready for each request while
//! it waits for it, so the waiting is done here.

use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, ready};

use arc_swap::ArcSwap;
use async_trait::async_trait;
use bytes::BytesMut;
use pingora::apps::{HttpPersistentSettings, HttpServerApp, HttpServerOptions, ServerApp};
use pingora::protocols::http::ServerSession;
use pingora::protocols::http::v2::server::default_h2_options;
use pingora::protocols::{ALPN, Stream};
use pingora::proxy::HttpProxy;
use pingora::server::ShutdownWatch;
use pingora::server::configuration::ServerConf;
use tokio::io::{AsyncRead, ReadBuf};

use super::Gateway;
use crate::config::Config;

pub struct Connections {
    proxy: Arc<HttpProxy<Gateway>>,
    config: Arc<ArcSwap<Config>>,
}

impl Connections {
    pub fn new(server: &Arc<ServerConf>, gateway: Gateway) -> Self {
        let config = gateway.config.clone();
        let mut proxy = pingora::proxy::http_proxy(server, gateway);
        // As for HTTP/1.1: prepared statements travel in headers.
        proxy.h2_options.insert(default_h2_options()).max_header_list_size(1 << 20);
        proxy.server_options.insert(HttpServerOptions::default()).h2_idle_timeout =
            Some(config.load().timeouts.idle);
        Self { proxy: Arc::new(proxy), config }
    }

    fn session(
        &self,
        stream: Stream,
        kept: Option<HttpPersistentSettings>,
        start: BytesMut,
    ) -> ServerSession {
        let mut session = ServerSession::new_http1(stream);
        if let Some(kept) = kept {
            kept.apply_to_session(&mut session);
        }
        // Pingora waits this long for each further part of the headers.
        session.set_keepalive(Some(self.config.load().timeouts.client.as_secs().max(1)));
        session.set_pipelined_prefix(start);
        session
    }
}

#[async_trait]
impl ServerApp for Connections {
    async fn process_new(self: &Arc<Self>, mut stream: Stream, shutdown: &ShutdownWatch) -> Option<Stream> {
        if stream.selected_alpn_proto() == Some(ALPN::H2) {
            return self.proxy.process_new(stream, shutdown).await;
        }
        let (mut kept, mut patience) = (None, self.config.load().timeouts.client);
        loop {
            let start = pingora::time::timeout(patience, first_bytes(&mut stream)).await.ok()??;
            let serving = self.proxy.process_new_http(self.session(stream, kept, start), shutdown);
            (stream, kept) = serving.await?.consume();
            patience = self.config.load().timeouts.idle;
        }
    }
}

/// `None` if the client has gone.
fn first_bytes(stream: &mut Stream) -> impl Future<Output = Option<BytesMut>> {
    poll_fn(|context| {
        let mut space = [MaybeUninit::uninit(); 4096];
        let mut buffer = ReadBuf::uninit(&mut space);
        let read = ready!(Pin::new(&mut *stream).poll_read(context, &mut buffer));
        Poll::Ready(read.ok().map(|()| BytesMut::from(buffer.filled())).filter(|bytes| !bytes.is_empty()))
    })
}

//! What Pingora asks of a stream besides its bytes, for a type that wraps another stream.

/// The type must have the method `inner`, which gives the wrapped stream.
macro_rules! pass_on_stream_traits {
    ($wrapper:ty) => {
        const _: () = {
            use std::sync::Arc;

            use pingora::protocols::raw_connect::ProxyDigest;
            use pingora::protocols::tls::SslDigest;
            use pingora::protocols::{
                ALPN, GetProxyDigest, GetSocketDigest, GetTimingDigest, Peek, Shutdown, SocketDigest, Ssl,
                TimingDigest, UniqueID,
            };

            #[async_trait::async_trait]
            impl Shutdown for $wrapper {
                async fn shutdown(&mut self) {
                    let _ = tokio::io::AsyncWriteExt::shutdown(self).await;
                }
            }

            impl UniqueID for $wrapper {
                fn id(&self) -> i32 {
                    self.inner().id()
                }
            }

            impl Ssl for $wrapper {
                fn get_ssl_digest(&self) -> Option<Arc<SslDigest>> {
                    self.inner().get_ssl_digest()
                }

                fn selected_alpn_proto(&self) -> Option<ALPN> {
                    self.inner().selected_alpn_proto()
                }
            }

            impl GetTimingDigest for $wrapper {
                fn get_timing_digest(&self) -> Vec<Option<TimingDigest>> {
                    self.inner().get_timing_digest()
                }
            }

            impl GetProxyDigest for $wrapper {
                fn get_proxy_digest(&self) -> Option<Arc<ProxyDigest>> {
                    self.inner().get_proxy_digest()
                }
            }

            impl GetSocketDigest for $wrapper {
                fn get_socket_digest(&self) -> Option<Arc<SocketDigest>> {
                    self.inner().get_socket_digest()
                }
            }

            impl Peek for $wrapper {}
        };
    };
}

pub(super) use pass_on_stream_traits;

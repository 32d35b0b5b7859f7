//! How the pieces of a reply's body go to the client.

use pingora::protocols::http::ServerSession;
use pingora::{ErrorType, OrErr, Result};

use super::codec::Encoder;
use crate::inbound::reply::{finish, write_body};

/// Pingora reads 64 KiB at most. Copying four such pieces costs less than sending each.
const BATCH: usize = 256 * 1024;

pub enum BodyWriter {
    Direct,
    Gathering(Vec<u8>),
    Compressing(Box<Encoder>),
}

impl BodyWriter {
    pub fn gathering(size: Option<usize>) -> Self {
        Self::Gathering(Vec::with_capacity(size.unwrap_or(BATCH).min(BATCH)))
    }

    pub async fn write(&mut self, session: &mut ServerSession, piece: &[u8]) -> Result<()> {
        match self {
            Self::Direct => write_body(session, piece).await?,
            Self::Gathering(batch) => {
                for part in piece.chunks(BATCH) {
                    if batch.len() + part.len() > BATCH {
                        write_body(session, batch).await?;
                        batch.clear();
                    }
                    batch.extend_from_slice(part);
                }
            }
            Self::Compressing(encoder) => {
                let packed = encoder.compress(piece).await.or_err(ErrorType::InternalError, "compressing")?;
                write_body(session, packed).await?;
                packed.clear();
            }
        }
        Ok(())
    }

    /// Sends what has been gathered.
    pub async fn flush(&mut self, session: &mut ServerSession) -> Result<()> {
        if let Self::Gathering(batch) = self {
            write_body(session, batch).await?;
            batch.clear();
        }
        Ok(())
    }

    pub async fn finish(self, session: &mut ServerSession) -> Result<()> {
        let rest = match self {
            Self::Direct => Vec::new(),
            Self::Gathering(batch) => batch,
            Self::Compressing(encoder) => encoder.finish().or_err(ErrorType::InternalError, "compressing")?,
        };
        write_body(session, &rest).await?;
        finish(session).await
    }
}

//! What a client says of itself, besides its user. Nobody checks it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::principal::shortened;
use crate::engine::ClientHeaders;

const MAX_TAGS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Labels {
    pub source: Option<Arc<str>>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub tags: Box<[Arc<str>]>,
}

impl Labels {
    pub fn of(client: &ClientHeaders) -> Self {
        Self {
            source: client.text(&client.names().source).as_deref().map(shortened),
            tags: client.client_tags().iter().take(MAX_TAGS).map(|tag| shortened(tag)).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.source.is_none() && self.tags.is_empty()
    }
}

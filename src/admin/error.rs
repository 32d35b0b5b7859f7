use axum::Json;
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::identity::sign_in::NotSignedIn;
use crate::store::StoreError;

/// The body of every refusal.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ApiError {
    /// The HTTP status.
    pub code: u16,
    /// Begins with the name of the field at fault, if there is one.
    pub message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { code: status.as_u16(), message: message.into() }
    }

    pub fn bad_field(field: &str, problem: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, format!("{field}: {problem}"))
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        let status = match error {
            StoreError::Unavailable(_) | StoreError::NoDatabase(_) | StoreError::Contended => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            StoreError::Invalid(_) => StatusCode::BAD_REQUEST,
            StoreError::Conflict(_) => StatusCode::CONFLICT,
            StoreError::NotFound(_) => StatusCode::NOT_FOUND,
        };
        Self::new(status, error.to_string())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, r#"Basic realm="Segue""#)]);
        (status, challenge, Json(self)).into_response()
    }
}

impl From<NotSignedIn> for ApiError {
    fn from(error: NotSignedIn) -> Self {
        let status = match error {
            NotSignedIn::WrongPassword | NotSignedIn::BadToken(_) => StatusCode::UNAUTHORIZED,
            NotSignedIn::NoRole(_) => StatusCode::FORBIDDEN,
            NotSignedIn::TooMany => StatusCode::TOO_MANY_REQUESTS,
            NotSignedIn::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error.to_string())
    }
}

/// axum refuses a bad path or query in plain text.
pub async fn with_message(response: Response) -> Response {
    let is_plain = response
        .headers()
        .get(axum::http::header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain"));
    if response.status() != StatusCode::BAD_REQUEST || !is_plain {
        return response;
    }
    let text = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
    let message = String::from_utf8_lossy(&text).replace("Failed to deserialize query string: ", "");
    ApiError::new(StatusCode::BAD_REQUEST, message).into_response()
}

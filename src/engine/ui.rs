//! Where the engines' web UIs show a query.

use super::QueryId;

pub const QUERY_PAGE: &str = "/ui/query.html";
/// From this release on, Trino has one page, which takes the query from its fragment.
const FIRST_ROUTED: u32 = 483;

/// True for the `infoUri` that an engine gives by default.
pub fn is_query_page(target: &str, id: QueryId) -> bool {
    matches!(target.strip_suffix(id.as_str()), Some("/ui/query.html?" | "/ui#/queries/" | "/ui/#/queries/"))
}

/// A browser sends no fragment. So the id is in the query string too, where Segue can see it.
pub fn routed_query_page(id: QueryId) -> String {
    format!("/ui/?{id}#/queries/{id}")
}

pub fn routes_by_fragment(version: Option<&str>) -> bool {
    version.and_then(super::probe::major_version).is_some_and(|major| major >= FIRST_ROUTED)
}

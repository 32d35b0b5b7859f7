//! What a caller of the admin API may do, and how a provider's groups decide that.

use serde::{Deserialize, Serialize};
use serde_saphyr::Spanned;

use super::JavaPattern;
use super::checker::{Checker, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Sees and cancels only the queries of the user with the same name.
    User,
    Viewer,
    Admin,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub name: String,
    pub role: Role,
    pub see_sql: bool,
}

impl Grant {
    /// The one user whose queries the caller may see, if they may not see everybody's.
    pub fn only_user(&self) -> Option<&str> {
        (self.role == Role::User).then_some(&self.name)
    }
}

/// Somebody whom a provider has vouched for.
pub struct Person {
    pub name: String,
    pub groups: Vec<String>,
    /// The groups as the one text that Trino Gateway matches.
    pub privileges: String,
}

#[derive(Debug)]
enum Members {
    Anybody,
    User(String),
    Group(String),
    Privileges(fancy_regex::Regex),
}

#[derive(Debug)]
pub struct Roles {
    admin: Vec<Members>,
    viewer: Vec<Members>,
    user: Vec<Members>,
    see_sql: Vec<Members>,
    /// Puts the name of a group in the form in which it is compared.
    normal: fn(&str) -> String,
    /// Of the lists as they are written.
    pub digest: u64,
}

impl Roles {
    /// The highest role that lists the person.
    pub fn grant(&self, person: &Person) -> Option<Grant> {
        let groups: Vec<_> = person.groups.iter().map(|group| (self.normal)(group)).collect();
        let includes = |members: &Members| match members {
            Members::Anybody => true,
            Members::User(name) => *name == person.name,
            Members::Group(name) => groups.contains(name),
            Members::Privileges(pattern) => pattern.is_match(&person.privileges).unwrap_or(false),
        };
        let lists = [(Role::Admin, &self.admin), (Role::Viewer, &self.viewer), (Role::User, &self.user)];
        let (role, _) = lists.into_iter().find(|(_, list)| list.iter().any(includes))?;
        let see_sql = role != Role::Viewer || self.see_sql.iter().any(includes);
        Some(Grant { name: person.name.clone(), role, see_sql })
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RolesSection {
    admin: Option<Vec<Value>>,
    viewer: Option<Vec<Value>>,
    user: Option<Vec<Value>>,
    see_sql: Option<Vec<Value>>,
}

impl RolesSection {
    pub fn check<S>(
        &self,
        (key, provider): (&str, &Spanned<S>),
        normal: fn(&str) -> String,
        are_dns: bool,
        checker: &mut Checker,
    ) -> Roles {
        if [&self.admin, &self.viewer, &self.user].iter().all(|list| list.as_ref().is_none_or(Vec::is_empty))
        {
            checker.report(key, provider, "is missing; list who is an admin, a viewer or a user");
        }
        let mut written = String::new();
        let mut list = |name, values| {
            let entries =
                checker.list(&format!("{key}.{name}"), values, |text| match members(text, normal)? {
                    Members::Group(name) if are_dns && !(name.contains('=') && name.contains(',')) => {
                        Err("expected a group's whole DN, in quotes".to_owned())
                    }
                    members => Ok((text.to_owned(), members)),
                });
            let (texts, members): (Vec<_>, _) = entries.into_iter().unzip();
            written += &format!("{texts:?}");
            members
        };
        Roles {
            admin: list("admin", &self.admin),
            viewer: list("viewer", &self.viewer),
            user: list("user", &self.user),
            see_sql: list("see_sql", &self.see_sql),
            normal,
            digest: crate::digest::short_digest(written.as_bytes()),
        }
    }
}

fn members(text: &str, normal: fn(&str) -> String) -> Result<Members, String> {
    Ok(match text.split_once(':') {
        Some(("user", name)) => Members::User(super::Name::check(name.trim())?),
        Some(("privileges", pattern)) => Members::Privileges(JavaPattern::parse(pattern)?.whole()?),
        _ if text == "*" => Members::Anybody,
        _ => Members::Group(normal(&super::values::text(text.trim())?)),
    })
}

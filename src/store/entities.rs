//! The tables. Each lists only the columns that Segue uses, so any others keep their values.

macro_rules! entity {
    ($module:ident, $table:literal, { $($fields:tt)* }) => {
        pub mod $module {
            use sea_orm::entity::prelude::*;

            #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
            #[sea_orm(table_name = $table)]
            pub struct Model { $($fields)* }

            #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
            pub enum Relation {}

            impl ActiveModelBehavior for ActiveModel {}
        }
    };
}

entity!(backend, "gateway_backend", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub name: String,
    pub routing_group: Option<String>,
    pub backend_url: Option<String>,
    pub external_url: Option<String>,
    pub active: Option<bool>,
});

entity!(backend_override, "segue_backend_override", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub name: String,
    pub active: Option<bool>,
    pub weight: Option<i32>,
});

entity!(known_backend, "segue_known_backend", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub tag: String,
    pub name: String,
    pub url: String,
    pub last_used: i64,
});

//! A shader file and the constants that specialise it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use minijinja::{Environment, Value, syntax::SyntaxConfig};

use crate::error::{Result, error};

static SHADERS: include_dir::Dir<'_> = include_dir::include_dir!("$CARGO_MANIFEST_DIR/shaders");

static TEMPLATES: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut templates = Environment::new();
    templates.set_syntax(SyntaxConfig::builder().line_statement_prefix("#").build().expect("the syntax is valid"));
    templates.set_undefined_behavior(minijinja::UndefinedBehavior::SemiStrict);
    templates.set_loader(|name| Ok(SHADERS.get_file(name).and_then(|file| file.contents_utf8()).map(str::to_owned)));
    templates
});

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Access {
    Uniform,
    Read,
    Write,
    /// A [`Texture`](super::Texture).
    Fetch,
}

/// All that tells one pipeline from another.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Variant {
    /// A file in `shaders/`, without its extension.
    pub shader: &'static str,
    pub constants: BTreeMap<&'static str, Value>,
    /// In binding order. The shader finds each index as `at.name`.
    pub bindings: Vec<(&'static str, Access)>,
    /// The names and WGSL types of the fields of `params`.
    pub params: Vec<(&'static str, &'static str)>,
}

impl Variant {
    /// The WGSL of this variant.
    pub fn source(&self) -> Result<String> {
        let at: BTreeMap<_, _> = self.bindings.iter().enumerate().map(|(index, (name, _))| (*name, index)).collect();
        let params: Vec<_> = self.params.iter().map(|(name, kind)| vec![*name, *kind]).collect();
        let mut context = self.constants.clone();
        context.extend([("at", Value::from(at)), ("params", Value::from(params))]);
        TEMPLATES.get_template(&format!("{}.wgsl", self.shader)).and_then(|template| template.render(context)).map_err(
            |error| {
                let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
                error!(
                    Gpu,
                    "shader {}: {}",
                    self.shader,
                    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
                )
            },
        )
    }
}

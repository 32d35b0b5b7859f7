const { configs } = require("@eslint/js");

const node = { console: "readonly", process: "readonly", URL: "readonly", document: "readonly" };
module.exports = [
  { ignores: ["target"] },
  configs.recommended,
  { files: ["tests/**"], languageOptions: { globals: node } },
  // tsc checks these names.
  { files: ["src/**"], rules: { "no-undef": "off" } },
];

// CommonJS, because only `require` looks in NODE_PATH, where scripts/tools.sh puts the rules.
const { configs } = require("@eslint/js");

const MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe"];

module.exports = [
  {
    files: ["page/*.js"],
    rules: {
      ...configs.recommended.rules,
      // The type checker knows the browser's names.
      "no-undef": "off",
      eqeqeq: "error",
      "max-len": ["error", 120],
      "no-console": "error",
      "no-eval": "error",
      "no-restricted-properties": [
        "error",
        ...MARKUP.map((property) => ({ property, message: "Use dom.js, so that text stays text." })),
      ],
      "no-var": "error",
      "prefer-const": "error",
    },
  },
];

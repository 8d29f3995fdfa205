// Rewrites the API's error messages to name the page's controls instead of the fields of a request.

const CONTROLS_BY_FIELD = new Map([
  ["input", "text"],
  ["prompt", "prompt"],
  ["messages", "conversation"],
  ["file", "file"],
  ["image", "image"],
  ["input_references", "reference"],
  ["voice", "voice"],
  ["size", "size"],
  ["seconds", "number of seconds"],
  ["seed", "seed"],
]);

function nameControl(phrase, article, field) {
  const control = CONTROLS_BY_FIELD.get(field);
  return control ? `${article} ${control}` : phrase;
}

export function describeError(error) {
  return error.message
    .replace(/\b(the) field '(\w+)[^']*'/gi, nameControl)
    .replace(/is not valid: String should have at most (\d+)/, (_, limit) => {
      return `is too long: it may have at most ${Number(limit).toLocaleString("en")}`;
    })
    .replace("is not valid: Input should", "is not valid: it should");
}

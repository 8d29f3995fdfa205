// The table of modes, which are the kinds of request that the page can send.
//
// A mode has a `name`, a `hint`, `examples` and a task to `run`. Its other keys are the ids of the controls
// that it shows. `text` is also the label of the text box, and `files` describes the file chooser.

import * as tasks from "./tasks.js";

/** Returns the modes for the tasks in the model card, with the default first. */
export function offeredModes({ tasks: offered, runtime }) {
  const features = runtime.features(offered);
  // An image model may also chat, but its main use is images, so that mode comes first.
  const modesByTask = {
    image: {
      name: "Image",
      hint: features.imageEdits
        ? "Describe an image, or add some and describe an edit."
        : "Describe an image.",
      examples: ["A lighthouse at dusk, in watercolour"],
      run: tasks.generateImage,
      text: "Prompt",
      files: features.imageEdits && { label: "Images to edit", accept: "image/*", multiple: true },
      size: true,
      seed: true,
    },
    video: {
      name: "Video",
      hint: "Describe a video, and add references if the model takes them.",
      examples: ["A paper boat drifts down a rainy street"],
      run: tasks.generateVideo,
      text: "Prompt",
      files: { label: "References", accept: "image/*,video/*,audio/*", multiple: true },
      size: true,
      aspectRatio: features.aspectRatio,
      seconds: true,
      seed: true,
    },
    chat: {
      name: "Chat",
      hint: features.audioInChat ? "Type a message, or record one." : "Type a message.",
      examples: ["Why is the sky blue?", "Tell me a very short story."],
      run: tasks.chat,
      text: "Message",
      record: features.audioInChat,
      aloud: offered.includes("spoken-chat"),
      voice: offered.includes("spoken-chat"),
    },
    speech: {
      name: "Speak",
      hint: "Type a text, and hear it while it is generated.",
      examples: ["Hello! You hear this while the rest is still on its way."],
      run: tasks.speak,
      alwaysAloud: true,
      text: "Text to speak",
      voice: true,
      instructions: features.speechInstructions,
    },
    transcription: {
      name: "Transcribe",
      hint: "Record yourself, or choose an audio file.",
      examples: [],
      run: tasks.transcribe,
      record: true,
      files: { label: "Choose a file", accept: "audio/*,video/*", multiple: false },
    },
  };
  const offeredTasks = Object.keys(modesByTask).filter((task) => offered.includes(task));
  return offeredTasks.map((task) => modesByTask[task]);
}

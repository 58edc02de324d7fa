// The page of `run --http`.
import { watch } from "./watch.js";

watch(document.querySelector("main"), new AbortController().signal);

// Makes one call with a real JavaScript client for each line of JSON on standard input, and prints its outcome.
import { createInterface } from "node:readline";
import { createOpenAI } from "@ai-sdk/openai";
import { createTypeSafeAi } from "@ai-sdk/typesafe-ai";
import { Image, TypeSafeClient } from "@typesafe-ai/sdk";
import { createGateway, experimental_decide as decide } from "ai";
import OpenAI from "openai";

globalThis.AI_SDK_LOG_WARNINGS = false;

const options = { billing: "Refunds", other: "Anything else" };
const levels = ["calm", "annoyed", "angry"];
const questions = (yesNo) => ({
  urgent: { type: yesNo, instructions: "Urgent?" },
  team: { type: "choice", instructions: "Team?", criteria: options },
  mood: { type: "score", instructions: "Mood?", criteria: levels },
});
const typesafe = ({ url, key, maxRetries }) => new TypeSafeClient({ baseURL: url, apiKey: key, retry: { maxRetries } });
const openai = ({ url, key, maxRetries }) => new OpenAI({ baseURL: `${url}/v1`, apiKey: key, maxRetries });
const vercel = ({ url, key }) => createGateway({ baseURL: `${url}/v4/ai`, apiKey: key });

const throughAi = (provider, defaultModel) => async (call, abortSignal) => {
  const { state, image, mediaType = "image/png", model = defaultModel, maxRetries, members } = call;
  const { answers, usage, response } = await decide({
    model: provider(call).decisionModel(model),
    state: image ? [{ type: "text", text: state }, { type: "file", mediaType, data: image }] : state,
    questions: questions("boolean"),
    maxRetries,
    abortSignal,
    ...members,
  });
  return [answers.urgent.probability, answers.team.choice, answers.mood.score, usage.inputTokens, response.modelId];
};

const clients = {
  async typesafe(call, signal) {
    const state = call.image ? { text: call.state, photo: Image.fromBase64(call.image) } : call.state;
    const request = { state, questions: questions("noul"), model: call.model, ...call.members };
    const { answers, usage, model } = await typesafe(call).systemOne(request, { signal });
    return [answers.urgent.noul, answers.team.choice, answers.mood.score, usage.input_tokens, model];
  },
  async openai(call, signal) {
    const image = { type: "input_image", image_url: `data:image/png;base64,${call.image}` };
    const request = {
      model: call.model ?? "gpt-6-luna",
      input: call.image ? [{ role: "user", content: [{ type: "input_text", text: call.state }, image] }] : call.state,
      questions: [
        { type: "predicate", name: "urgent", instructions: "Urgent?" },
        { type: "choice", name: "team", instructions: "Team?", choices: Object.keys(options).map((value) => ({ value })) },
        { type: "score", name: "mood", instructions: "Mood?", levels: levels.map((label) => ({ label })) },
      ],
      ...call.members,
    };
    const { answers, usage, model } = await openai(call).decisions.create(request, { signal });
    return [answers[0].probability, answers[1].choice, answers[2].score, usage.input_tokens, model];
  },
  "ai-gateway": throughAi(vercel, "typesafe-ai/jev"),
  "ai-typesafe": throughAi(({ url, key }) => createTypeSafeAi({ baseURL: `${url}/v1`, apiKey: key }), "jev-latest"),
  "ai-openai": throughAi(({ url, key }) => createOpenAI({ baseURL: `${url}/v1`, apiKey: key }), "gpt-6-luna"),
  models: async (call) => [
    (await typesafe(call).models.list()).map(({ name }) => name),
    (await openai(call).models.list()).data.map(({ id }) => id),
    (await vercel(call).getAvailableModels()).models.map(({ id }) => id),
  ],
};

let controller;
let fetches;
const realFetch = globalThis.fetch;
globalThis.fetch = (...request) => (fetches++, realFetch(...request));
createInterface({ input: process.stdin }).on("line", async (line) => {
  const call = JSON.parse(line);
  if (call.abort) return controller.abort();
  controller = new AbortController();
  fetches = 0;
  try {
    console.log(JSON.stringify(await clients[call.client](call, controller.signal)));
  } catch (thrown) {
    const error = thrown.lastError ?? thrown;
    const name = error.name === "Error" ? error.constructor.name : error.name;
    console.log(JSON.stringify({ name, status: error.status ?? error.statusCode, message: error.message, retried: fetches > 1 }));
  }
});

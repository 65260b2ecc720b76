package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
)

// This file writes a language model of a few hundred kilobytes, in the GGUF format that llama.cpp
// loads. Its attention and feed-forward weights are zero, so the next token depends only on the
// last one. That is enough for two fixed replies, and the chat template chooses between them.

const (
	tinyAnswer   = "Noted."
	tinyToolCall = "<tool_call>\n" + `{"name": "ask_user", "arguments": {"question": "Which colour?"}}` + "\n</tool_call>"

	// tinyTrainedWindow differs from the window that the server is started with, which is the one that counts.
	tinyTrainedWindow = 32768
	tinyWidth         = 32
)

// tinyTemplate has the rule of Mistral's and Gemma's templates: calls and their results aside, the
// user and the assistant take turns. After the prompt "ask me", it ends with the token that leads to a call.
const tinyTemplate = `
{%- set turns = namespace(count=0) -%}
{%- if tools -%}<|system|>Tools: {{ tools | tojson }}</s>{%- endif -%}
{%- for message in messages -%}
  {%- if message.role == 'user' or (message.role == 'assistant' and not message.tool_calls) -%}
    {%- if (message.role == 'user') != (turns.count % 2 == 0) -%}
      {{- raise_exception('conversation roles must alternate') -}}
    {%- endif -%}
    {%- set turns.count = turns.count + 1 -%}
  {%- endif -%}
  {{- '<|' + message.role + '|>' + (message.content or '') -}}
  {%- for call in message.tool_calls or [] -%}
    {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' + (call.function.arguments | tojson) + '}\n</tool_call>' -}}
  {%- endfor -%}
  {{- '</s>' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{- '<|assistant|>' + ('\n' if messages[-1].content == 'ask me' else '') -}}
{%- endif -%}`

// tinyModel returns the model's file. It reads text a byte at a time.
func tinyModel() []byte {
	const normal, unknown, control, userDefined, singleByte = 1, 2, 3, 4, 6
	tokens, tokenTypes := []string{"<unk>", "<s>", "</s>", "▁"}, []int32{unknown, control, control, normal}
	for b := range 256 {
		tokens, tokenTypes = append(tokens, fmt.Sprintf("<0x%02X>", b)), append(tokenTypes, singleByte)
	}
	tokens, tokenTypes = append(tokens, tinyAnswer, tinyToolCall), append(tokenTypes, userDefined, userDefined)

	// A token's embedding has a single 1, in the dimension that stands for the token to follow it.
	replies := []string{tinyAnswer, tinyToolCall, "</s>"}
	dimensionAfter := map[string]int{"<0x0A>": 1, tinyAnswer: 2, tinyToolCall: 2}
	embedding, output := make([]float32, len(tokens)*tinyWidth), make([]float32, len(tokens)*tinyWidth)
	for id, token := range tokens {
		embedding[id*tinyWidth+dimensionAfter[token]] = 1
	}
	for dimension, token := range replies {
		output[slices.Index(tokens, token)*tinyWidth+dimension] = 20
	}

	ones, zeros := slices.Repeat([]float32{1}, tinyWidth), make([]float32, tinyWidth*tinyWidth)
	tensors := map[string][]float32{
		"token_embd": embedding, "output": output, "output_norm": ones, "blk.0.attn_norm": ones, "blk.0.ffn_norm": ones,
	}
	for _, name := range []string{"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"} {
		tensors["blk.0."+name] = zeros
	}
	return encodeGGUF(map[string]any{
		"general.architecture":                   "llama",
		"llama.context_length":                   uint32(tinyTrainedWindow),
		"llama.embedding_length":                 uint32(tinyWidth),
		"llama.feed_forward_length":              uint32(tinyWidth),
		"llama.block_count":                      uint32(1),
		"llama.attention.head_count":             uint32(1),
		"llama.attention.layer_norm_rms_epsilon": float32(1e-5),
		"tokenizer.ggml.model":                   "llama",
		"tokenizer.ggml.tokens":                  tokens,
		"tokenizer.ggml.token_type":              tokenTypes,
		"tokenizer.chat_template":                tinyTemplate,
	}, tensors)
}

// encodeGGUF writes version 3 of the format. Every tensor has rows of tinyWidth numbers.
func encodeGGUF(metadata map[string]any, tensors map[string][]float32) []byte {
	const typeUint32, typeInt32, typeFloat32, typeString, typeArray uint32 = 4, 5, 6, 8, 9
	const tensorOfFloat32, alignment = uint32(0), 32

	file := bytes.NewBufferString("GGUF")
	put := func(values ...any) {
		for _, value := range values {
			if text, ok := value.(string); ok {
				value = append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...)
			}
			file.Write(must(binary.Append(nil, binary.LittleEndian, value)))
		}
	}
	put(uint32(3), uint64(len(tensors)), uint64(len(metadata)))
	for key, value := range metadata {
		switch value := value.(type) {
		case uint32:
			put(key, typeUint32, value)
		case float32:
			put(key, typeFloat32, value)
		case string:
			put(key, typeString, value)
		case []int32:
			put(key, typeArray, typeInt32, uint64(len(value)), value)
		case []string:
			put(key, typeArray, typeString, uint64(len(value)))
			for _, text := range value {
				put(text)
			}
		}
	}

	names := slices.Sorted(maps.Keys(tensors))
	var offset uint64
	for _, name := range names {
		shape := []uint64{tinyWidth, uint64(len(tensors[name]) / tinyWidth)}
		put(name+".weight", uint32(len(shape)), shape, tensorOfFloat32, offset)
		offset += uint64(binary.Size(tensors[name])) // a multiple of the alignment, as each row is
	}
	put(make([]byte, (alignment-file.Len()%alignment)%alignment))
	for _, name := range names {
		put(tensors[name])
	}
	return file.Bytes()
}

mod division;
mod elastic;
